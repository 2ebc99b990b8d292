"""Changes to kernels, each timed on a GPU, against which the gate on compiled code is checked."""

# Fixed before any variant was timed. Rules are chosen on the first, and reported on the second.
CHOSEN_ON = ("gemm", "rms_norm", "cross_entropy", "scan", "column_sums", "swiglu")
HELD_OUT = ("attention", "persistent_gemm", "gemv", "softmax", "norm_backward", "rope")
