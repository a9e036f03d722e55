"""all-MiniLM-L6-v2 as a whole: the example beside onnxruntime-web, and the wait for its kernels."""
