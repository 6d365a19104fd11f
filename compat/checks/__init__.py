"""The checks. Each module has entry points that take a `Run` and report cases to it."""
