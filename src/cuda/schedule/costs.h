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
  double pair_load_clocks = 700;          ///< and what waiting for the other CTA of a pair adds.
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
  double start_clocks = 7400;             ///< A call,
  double cta_start_clocks = 24;           ///< and each CTA: an idle multiprocessor starts on the next grid early.
  double item_clocks = 1000;              ///< Filling the pipeline,
  double write_clocks = 0.088;            ///< and writing each element of the result.
  double small_tile_clocks = 61;          ///< A warp's wait for its operands, for each 16 rows of small tiles.
  double issue_clocks = 323;              ///< A step's fixed cost to the producer warps,
  double chunk_issue_clocks = 8.5;        ///< and each chunk's.
  double adding_clocks = 1800;            ///< The launch that adds the parts,
  double adding_round_clocks = 930;       ///< each of its rounds of loads,
  double partial_bytes_per_clock = 1320;  ///< and the writing and reading of the parts.
  double tile16_clocks = 6;               ///< 16 rows of one tile: bound by shared memory,
  double tile32_clocks = 13;              ///< or by the tensor cores.
  double tile64_clocks = 31;
  double merged_bytes_per_clock = 15500;  ///< These five: see l2_clocks().
  double half_drift_rows = 2800;
  double drift = 2.05;
  double pair_drift = 1.74;
  double half_line_slowdown = 1.7;
  double half_lag_bytes = 300e6;  ///< These three: see memory_clocks().
  double lag_share = 0.144;
  double half_line_waste = 1.07;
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
