"""What `install` puts on the path of child processes."""
