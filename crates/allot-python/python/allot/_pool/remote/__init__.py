"""What a pool's processes run. It is sent with the command, so it may import only the standard library."""
