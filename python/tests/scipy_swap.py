"""A pytest plugin that runs SciPy's own tests with our functions in the place of its own."""

import inspect
import re

import pytest

DIFFERENCES = {
    "integers are rounded once and saturate": (
        r"test_(sobel|prewitt)0[123]\[numpy-uint\d+\]"
        r"|test_(gaussian_laplace|gaussian_gradient_magnitude)0[12]\[numpy-int32\]"
        r"|test_generic_laplace01\[numpy-u?int\d+\]"
        r"|test_uniform_filter1d_roundoff_errors\[numpy\]"
    ),
    "one pass differs from two in the last bit": (
        r"test_gaussian_laplace0[12]\[numpy-(float32|complex64)\]"
        r"|test_multiple_modes_sequentially\[numpy\]"
    ),
    "float16 is accepted": r"test_gaussian_filter_float16\[numpy\]",
}
"""For each deliberate difference, a pattern for the names of the tests that it must fail."""

OURS = {}


def pytest_configure():
    import scipy.ndimage
    import scipy.signal
    from scipy._lib._array_api import xp_capabilities_table

    import faltung

    for theirs, ours in (scipy.ndimage, faltung.ndimage), (scipy.signal, faltung.signal):
        for name in ours.__all__:
            function = OURS[theirs.__name__, name] = getattr(ours, name)
            xp_capabilities_table[function] = xp_capabilities_table[getattr(theirs, name)]
            setattr(theirs, name, function)


def pytest_collection_modifyitems(items):
    """Keeps the tests that name one of our functions, in their text or among their parameters."""
    names = re.compile(rf"\b({'|'.join(name for _, name in OURS)})\b")
    mention = {test: names.search(inspect.getsource(test)) for test in {i.function for i in items}}
    items[:] = [item for item in items if mention[item.function] or names.search(item.name)]
    for item in items:
        for reason, pattern in DIFFERENCES.items():
            if re.fullmatch(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
