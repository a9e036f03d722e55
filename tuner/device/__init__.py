"""The GPU, in a child process that runs Plans and knows no op."""
