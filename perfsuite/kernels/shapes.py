"""The shapes at which our kernels are set beside the vendor's, and tuned."""

# Rows, outputs and inputs: squares, then the layers of an 8-billion-parameter Llama.
PRODUCTS = {
    **{str(side): (side, side, side) for side in (2048, 4096, 8192, 16384)},
    "qkv": (8192, 6144, 4096),
    "up": (8192, 14336, 4096),
    "down": (8192, 4096, 14336),
    "head": (1024, 128256, 4096),
    "short-prompt": (512, 14336, 4096),
    "decode-batch": (128, 14336, 4096),
}
# Batch, heads, length and head size, with 16,384 tokens in each.
ATTENTION = {length: (16384 // length, 16, length, 128) for length in (2048, 4096, 8192, 16384)}
