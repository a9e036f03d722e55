"""What a kernel folder imports. The built-in kernels use these names and no others.

The query layer reads Plans without NumPy or Jinja, so the names load on first use.
"""

from typing import TYPE_CHECKING

from tuner.lazy import lazy_exports

if TYPE_CHECKING:
    from tuner.errors import Unsupported as Unsupported
    from tuner.kernel.attributes import finite_f32 as finite_f32
    from tuner.kernel.import_hints import ImportHints as ImportHints
    from tuner.kernel.interface import Array as Array
    from tuner.kernel.interface import Arrays as Arrays
    from tuner.kernel.interface import Kernel as Kernel
    from tuner.kernel.interface import Tolerance as Tolerance
    from tuner.kernel.matrices import MATRIX_SHAPES as MATRIX_SHAPES
    from tuner.kernel.matrices import SUBGROUP_SIZES as SUBGROUP_SIZES
    from tuner.kernel.matrices import matrix_legal as matrix_legal
    from tuner.kernel.matrices import matrix_offers as matrix_offers
    from tuner.kernel.matrices import matrix_shape as matrix_shape
    from tuner.kernel.matrices import matrix_shortlisted as matrix_shortlisted
    from tuner.kernel.matrices import matrix_variant as matrix_variant
    from tuner.kernel.multi_pass import MultiPass as MultiPass
    from tuner.kernel.one_pass import OnePass as OnePass
    from tuner.kernel.planting import borders as borders
    from tuner.kernel.planting import plant as plant
    from tuner.kernel.planting import telling_bits as telling_bits
    from tuner.kernel.render import Templates as Templates
    from tuner.kernel.steps import Step as Step
    from tuner.kernel.threads import in_threads as in_threads
    from tuner.kernel.tracing import over_range as over_range
    from tuner.kernel.wgsl import make_pass as make_pass
    from tuner.model.case import Case as Case
    from tuner.model.case import Config as Config
    from tuner.model.case import Shape as Shape
    from tuner.model.case import Tensor as Tensor
    from tuner.model.case import Value as Value
    from tuner.model.dtypes import DTYPES as DTYPES
    from tuner.model.dtypes import FLOAT_BYTES as FLOAT_BYTES
    from tuner.model.plan import Capabilities as Capabilities
    from tuner.model.plan import Pass as Pass
    from tuner.model.plan import Plan as Plan
    from tuner.model.plan import grid_for as grid_for
    from tuner.model.size import always as always
    from tuner.model.size import assume as assume
    from tuner.model.size import bounds as bounds
    from tuner.model.size import largest as largest
    from tuner.model.size import least as least
    from tuner.model.size import maybe as maybe
    from tuner.model.size import most as most
    from tuner.model.strides import VARIANT_WIDTHS as VARIANT_WIDTHS
    from tuner.model.strides import Dim as Dim
    from tuner.model.strides import ceil_div as ceil_div
    from tuner.model.strides import collapse as collapse
    from tuner.model.strides import dense as dense
    from tuner.model.strides import in_vectors as in_vectors
    from tuner.model.strides import items_pay as items_pay

_HOMES = {
    "tuner.errors": ("Unsupported",),
    "tuner.kernel.attributes": ("finite_f32",),
    "tuner.kernel.import_hints": ("ImportHints",),
    "tuner.kernel.interface": ("Array", "Arrays", "Kernel", "Tolerance"),
    "tuner.kernel.matrices": (
        "MATRIX_SHAPES",
        "SUBGROUP_SIZES",
        "matrix_legal",
        "matrix_offers",
        "matrix_shortlisted",
        "matrix_variant",
        "matrix_shape",
    ),
    "tuner.kernel.multi_pass": ("MultiPass",),
    "tuner.kernel.steps": ("Step",),
    "tuner.kernel.one_pass": ("OnePass",),
    "tuner.model.case": ("Case", "Config", "Shape", "Tensor", "Value"),
    "tuner.model.dtypes": ("DTYPES", "FLOAT_BYTES"),
    "tuner.model.plan": ("Capabilities", "Pass", "Plan", "grid_for"),
    "tuner.kernel.planting": ("borders", "plant", "telling_bits"),
    "tuner.kernel.render": ("Templates",),
    "tuner.kernel.tracing": ("over_range",),
    "tuner.model.size": ("always", "assume", "bounds", "largest", "least", "maybe", "most"),
    "tuner.model.strides": (
        "VARIANT_WIDTHS",
        "Dim",
        "ceil_div",
        "collapse",
        "dense",
        "in_vectors",
        "items_pay",
    ),
    "tuner.kernel.threads": ("in_threads",),
    "tuner.kernel.wgsl": ("make_pass",),
}
__getattr__ = lazy_exports(_HOMES)
if not TYPE_CHECKING:
    __all__ = [name for names in _HOMES.values() for name in names]
