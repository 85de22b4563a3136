"""The console's pages, and the forms on them. Each module has its `routes`, and checks roles by itself."""
