"""The far side of the protocol, on wgpu-native in a child process."""
