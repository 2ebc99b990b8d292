"""Every variant of every family."""

from benchmarks.codegen_corpus import elements, products, rows

FAMILIES = {
    family.name: family
    for family in (
        products.ATTENTION,
        products.GEMM,
        products.PERSISTENT_GEMM,
        products.GEMV,
        rows.RMS_NORM,
        rows.CROSS_ENTROPY,
        rows.SOFTMAX,
        rows.SCAN,
        rows.COLUMN_SUMS,
        rows.NORM_BACKWARD,
        elements.SWIGLU,
        elements.ROPE,
    )
}
VARIANTS = [(name, settings) for name, family in FAMILIES.items() for settings in family.variants()]
