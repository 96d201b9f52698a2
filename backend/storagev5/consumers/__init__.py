"""What the client keeps in the store, one module for each kind. None touches a file itself."""
