"""What the mounted tree looks like. Views know no FUSE."""
