"""The test rig: a scripted provider, a small agent on the official SDKs, and the real program."""
