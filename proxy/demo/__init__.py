"""A scripted model and a small agent, between which `callgate demo` puts the real proxy."""
