"""Each check finds the faults that it is for."""

import unittest

import check_includes
import check_kernels

REPORT = """ptxas info    : Compiling entry function '{0}' for 'sm_90a'
ptxas info    : Function properties for {0}
    {1} bytes stack frame, {1} bytes spill stores, {1} bytes spill loads
ptxas info    : Used 96 registers, used 16 barriers
"""
SERIALISED = (
    "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized due to wgmma"
    " pipeline crossing function boundary at a function call in the function '_Z6kernelv'"
)


class Checks(unittest.TestCase):
    def test_includes(self) -> None:
        for path, header, faults in (
            ("cuda/kernels/spmm/sm90/kernel.cu", "cuda/kernels/spmm/schedule/tables.h", 0),
            ("cuda/kernels/spmm/sm90/kernel.cu", "cuda/parts/epilogue.cuh", 0),
            ("cuda/kernels/spmm/sm90/kernel.cu", "cuda/kernels/sddmm/sm90/params.h", 1),
            ("cuda/kernels/spmm/sm90/kernel.cu", "cuda/parts/../dispatch/backend.h", 1),
            ("cuda/ptx/sm90/tma.cuh", "cuda/parts/fragment.cuh", 1),
            ("core/fold.h", "cpu/backend.h", 1),
            ("api/plan.cpp", "cuda/runtime/device.h", 1),
            ("cuda/loose.h", "core/error.h", 1),
        ):
            found = list(check_includes.faults(path, f'#include "{header}"\n'))
            self.assertEqual(len(found), faults, (path, header))

    def test_assembly(self) -> None:
        self.assertTrue(list(check_includes.faults("cuda/parts/vector.cuh", 'asm volatile("trap;");')))
        self.assertFalse(list(check_includes.faults("cuda/ptx/sm80/warp.cuh", 'asm volatile("trap;");')))

    def test_kernels(self) -> None:
        for report, faults in (
            (REPORT.format("_Z6kernelv", 0), 0),
            (REPORT.format("_Z6kernelv", 8), 1),
            (REPORT.format("_ZN4sm9011spmm_kernelILi16EEEv", 8), 0),
            (REPORT.format("_ZN4sm9011spmm_kernelILi16EEEv", 16), 1),
            (REPORT.format("_Z6kernelv", 0) + REPORT.format("_Z6kernelv", 8).replace("sm_90a", "sm_120"), 1),
            (REPORT.format("_Z6kernelv", 0) + SERIALISED, 1),
            (REPORT.format("_Z6kernelv", 0).replace("stack frame", "frame"), 1),
        ):
            self.assertEqual(len(list(check_kernels.faults(report))), faults, report)


if __name__ == "__main__":
    unittest.main()
