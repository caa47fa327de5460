// The constants of the cost models, in an H100's multiprocessor clocks. `./dev bench fit` refits them, so that the
// choice among a family's variants loses least. Only the schedules' .cpp files include this, so a refit compiles no
// kernel.
#pragma once

namespace bsgemm::schedule {

struct SpmmCosts {
  double step_clocks = 320;               ///< A warpgroup's waits and bookkeeping in a step,
  double gather_clocks = 55;              ///< more if it gathers its subblocks in registers,
  double producer_step_clocks = 290;      ///< and the producer warps'.
  double subblock_clocks = 38;            ///< Issuing the copy of a subblock.
  double load_clocks = 1700;              ///< From a step's release until its room is full again,
  double pair_load_clocks = 700;          ///< and what waiting for the other CTA of a pair adds,
  double small_pair_load_clocks = 280;    ///< or for one that has only two warpgroups.
  double held_share = 0.65;               ///< Of a step's multiplies, for which it also keeps its room.
  double tile_clocks = 700;               ///< Between tiles,
  double result_step_clocks = 1000;       ///< more if the results have a step of their own,
  double result_clocks = 100;             ///< more for each warpgroup's result,
  double extra_box_clocks = 550;          ///< and more again for each further box of it.
  double result_write_clocks = 1000;      ///< A result's way to memory, which is the limit for nearly empty tiles.
  double weight_share = 0.8;              ///< L2 merges some of the requests of CTAs that read the same weights.
  double write_share = 1.8;               ///< What a written byte costs L2, in bytes read.
  double scattered_write_cols = 25;       ///< Memory takes a tile's rows as if they were this much longer.
  double pair_start_clocks = 1250;        ///< Starting and ending as a cluster.
  double tall_tile_slowdown = 1.2;        ///< Once a few tall tiles' activations no longer stay in L2.
  double unpaired_slowdown = 1.06;        ///< Lone CTAs land unevenly over the GPU, wherever the last grid ends first.
  double uncut_clocks = 1500;             ///< What a split costs, however little it sums,
  double partial_store_clocks = 280;      ///< and its fp32 results, for each warpgroup.
  double adding_clocks = 6000;            ///< The launch that adds the parts,
  double partial_bytes_per_clock = 1130;  ///< and the writing and reading of the parts.
};

struct SddmmCosts {
  double start_clocks = 5100;             ///< A call,
  double cta_start_clocks = 20.6;         ///< and each CTA: an idle multiprocessor starts on the next grid early.
  double item_clocks = 903;               ///< Filling the pipeline,
  double write_clocks = 0.0824;           ///< and writing each element of the result.
  double small_tile_clocks = 65.4;        ///< A warp's wait for its operands, for each 16 rows of small tiles.
  double issue_clocks = 322;              ///< A step's fixed cost to the producer warps,
  double chunk_issue_clocks = 11.6;       ///< and each chunk's.
  double adding_clocks = 2110;            ///< The launch that adds the parts,
  double adding_round_clocks = 921;       ///< each of its rounds of loads,
  double partial_bytes_per_clock = 1250;  ///< and the writing and reading of the parts.
  double cluster_sum_clocks = 2030;       ///< Adding two in a cluster instead,
  double sent_element_clocks = 0.327;     ///< and each element that a CTA sends.
  double tile16_clocks = 6;               ///< 16 rows of one tile on sm_80: bound by shared memory,
  double tile32_clocks = 13;              ///< or by the tensor cores.
  double paired16_clocks = 3.89;          ///< The same on Hopper, where tiles share x in twos,
  double paired32_clocks = 10.7;
  double unshared_chunk_clocks = 10.2;  ///< but tiles of 16 share less the more chunks they have.
  double tile64_clocks = 31.2;
  double large_tile_clocks = 32.1;        ///< One of a large group,
  double large_item_clocks = 2110;        ///< and what such a group adds to item_clocks.
  double pair_start_clocks = 186;         ///< Starting and ending as a pair,
  double pair_slowdown = 1.02;            ///< and waiting for each other.
  double intake_share = 1.08;             ///< Of GpuSpec::multiprocessor_bytes_per_clock, which the ring sustains.
  double cluster_traffic = 1.49;          ///< What splitting in a cluster does to L2's merging.
  double merged_bytes_per_clock = 15700;  ///< These five: see l2_clocks().
  double half_drift_rows = 2120;
  double drift = 2.09;
  double pair_drift = 1.66;
  double half_line_slowdown = 1.68;
  double unread_share = 0.693;    ///< What memory saves of the half lines that are not read.
  double half_lag_bytes = 324e6;  ///< These three: see memory_clocks().
  double lag_share = 0.131;
  double half_line_waste = 1.03;
};

struct GemmCosts {
  double least_step_clocks = 260;        ///< A producer warp's bookkeeping and copies.
  double tile_clocks = 300;              ///< Between tiles,
  double subtile_clocks = 250;           ///< and more for each box that a warp writes.
  double pair_clocks = 1000;             ///< Starting and ending as a cluster.
  double cluster_sum_clocks = 1800;      ///< That, and adding up its parts.
  double merging = 1.286;                ///< CTAs read the same boxes in step, so L2 merges more requests,
  double multicast_share = 1.3;          ///< and a pair saves less by sharing one.
  double adding_clocks = 3000;           ///< The launch that adds the parts,
  double partial_bytes_per_clock = 900;  ///< and the writing and reading of the parts.
};

struct Costs {
  SpmmCosts spmm;
  SddmmCosts sddmm;
  GemmCosts gemm;
};

}  // namespace bsgemm::schedule
