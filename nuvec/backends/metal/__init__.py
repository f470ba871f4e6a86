"""The Metal driver, over the shim in `objc/`."""
