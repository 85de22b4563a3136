"""The proxy: server, denial loop, store, processors, console and command line."""
