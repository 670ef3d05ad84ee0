"""The calls that read and change a store, which `App` and `Client` share."""
