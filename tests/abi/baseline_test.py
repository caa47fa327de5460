"""Shows that the check, with the abidiff that is installed, accepts growth and refuses every other change."""

import re
import tempfile
import unittest
from pathlib import Path

from baseline import HEADER, IncompatibleError, build_stub, check_header, check_library

Edit = tuple[str, str]  # A pattern in the header, and what replaces its first match.


def appended_to(struct: str, fields: str = "int64_t appended;") -> Edit:
    return rf"\}} {struct};", rf"{fields} \g<0>"


NEW_FUNCTION = r"BSGEMM_API void bsgemm_plan_destroy", r"BSGEMM_API void bsgemm_added(void); \g<0>"
NO_VERSION_FUNCTION = r"BSGEMM_API int32_t bsgemm_version\(void\);", ""
SWAPPED_FIELDS = r"(int32_t threads;)(.*?)(int32_t activation;)", r"\3\2\1"
GROWTH = [
    NEW_FUNCTION,
    ("BSGEMM_F16 = 1,", r"BSGEMM_ADDED = 1000, \g<0>"),
    appended_to("bsgemm_options", "const bsgemm_tensor* appended; bsgemm_scalar another;"),
    *map(appended_to, ["bsgemm_plan_desc", "bsgemm_call_info", "bsgemm_device_info"]),
]

# Each has a word that the report must hold.
BREAKS: dict[str, tuple[str, Edit]] = {
    "reordered fields": ("threads", SWAPPED_FIELDS),
    "inserted field": ("inserted", ("int32_t threads;", r"int64_t inserted; \g<0>")),
    "field inserted last but one": ("inserted", (r"char name\[", r"int64_t inserted; \g<0>")),
    "removed field": ("batch_hint", ("int64_t batch_hint;", "")),
    "renamed field": ("stages", ("int32_t stages;", "int32_t depth;")),
    "retyped field": ("splits", ("int32_t splits;", "float splits;")),
    "longer last field": ("kernel", (r"kernel\[64\]", "kernel[128]")),
    "field appended to a view": ("appended", appended_to("bsgemm_tensor")),
    "field appended to a scalar": ("appended", appended_to("bsgemm_scalar")),
    "implicit padding": ("padd", appended_to("bsgemm_options", "char odd;")),
    "changed parameter": ("bsgemm_plan_get_blocks", ("int64_t capacity", "int32_t capacity")),
    "changed pointee": ("bsgemm_plan_block_count", (r"int64_t\* count", "uint64_t* count")),
    "dropped const": ("bsgemm_plan_create", (r"const uint8_t\* mask", "uint8_t* mask")),
    "added parameter": ("bsgemm_device_count", (r"device_count\(void\)", "device_count(int32_t kind)")),
    "changed result": ("bsgemm_version", ("int32_t bsgemm_version", "int64_t bsgemm_version")),
    "removed function": ("bsgemm_version", NO_VERSION_FUNCTION),
    "changed constant": ("BSGEMM_BF16", ("BSGEMM_BF16 = 2", "BSGEMM_BF16 = 1001")),
    "removed constant": ("BSGEMM_TUNING_NONE", ("BSGEMM_TUNING_NONE = 0,", "")),
}


class BaselineTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name)

    def edited_header(self, *edits: Edit) -> Path:
        text = HEADER.read_text()
        for pattern, replacement in edits:
            text, count = re.subn(pattern, replacement, text, count=1, flags=re.DOTALL)
            self.assertEqual(count, 1, f"the header lacks {pattern}")
        header = self.scratch / HEADER.name
        header.write_text(text)
        return header

    def test_growth_is_accepted_and_recorded(self) -> None:
        types, constants = check_header(self.edited_header(*GROWTH), self.scratch)
        self.assertIn("bsgemm_added", types)
        self.assertEqual(types.count("name='appended'"), 4)
        self.assertIn("BSGEMM_ADDED 1000\n", constants)

    def test_other_changes_are_refused(self) -> None:
        for name, (word, edit) in BREAKS.items():
            with self.subTest(name), self.assertRaisesRegex(IncompatibleError, word):
                check_header(self.edited_header(edit), self.scratch)

    def test_growth_hides_no_other_change(self) -> None:
        with self.assertRaisesRegex(IncompatibleError, "threads"):
            check_header(self.edited_header(*GROWTH, SWAPPED_FIELDS), self.scratch)

    def test_a_library_may_gain_symbols_but_not_lose_them(self) -> None:
        check_library(build_stub(self.edited_header(NEW_FUNCTION), self.scratch), self.scratch)
        with self.assertRaisesRegex(IncompatibleError, "bsgemm_version"):
            check_library(build_stub(self.edited_header(NO_VERSION_FUNCTION), self.scratch), self.scratch)


if __name__ == "__main__":
    unittest.main()
