import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from assay_kernels.json_rows import json_rows

texts = st.sampled_from(["a", "ab", "box", "", '"', "\\", "}, {", "],:", "é"])
values = st.recursive(
    st.none() | st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=5
)
numbers = st.floats(allow_nan=False, allow_infinity=False)
wanted = st.fixed_dictionaries({"a": numbers, "box": st.lists(numbers, min_size=2, max_size=2)})
names = st.sampled_from(["a", "ab", "box", "", "}, {", "],:"])
records = st.lists(st.builds(dict.__or__, st.dictionaries(names, values, max_size=3), wanted), min_size=1, max_size=3)


def rows(text):
    found = json_rows(np.frombuffer(text.encode(), np.uint8), ["a", "box"])
    return None if found is None else [list(map(float, line.split(b","))) for line in found[0].tobytes().splitlines()]


@settings(max_examples=150)
@given(records, st.sampled_from([None, 1]), st.floats(0, 1))
def test_whole_records_give_their_values_and_others_nothing(items, indent, share):
    text = json.dumps(items, indent=indent)[1:-1]
    assert rows(text) == [[item["a"], *item["box"]] for item in items]
    cut = text[: int(share * len(text))]
    try:
        expected = [[item["a"], *item["box"]] for item in json.loads(f"[{cut}]")] or None
    except ValueError:
        expected = None
    assert rows(cut) == expected
