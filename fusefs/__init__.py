"""The statefs command and its FUSE filesystem."""
