// Fills in attention's options in one call, where Python would take one for each field.
#pragma once

#include "bsgemm.h"

// `common` gives the options that other calls have too.
static void fill_attention_options(bsgemm_attention_options* options, const bsgemm_options* common,
                                   const bsgemm_tensor* mask, const bsgemm_tensor* indices, const bsgemm_tensor* counts,
                                   const bsgemm_tensor* lengths, const bsgemm_tensor* page_table, int32_t block_queries,
                                   int32_t block_keys, int32_t causal, int64_t before, int64_t after) {
  *options = (bsgemm_attention_options){.size = sizeof *options,
                                        .stream = common->stream,
                                        .workspace = common->workspace,
                                        .workspace_bytes = common->workspace_bytes,
                                        .threads = common->threads,
                                        .block_queries = block_queries,
                                        .block_keys = block_keys,
                                        .mask = mask,
                                        .indices = indices,
                                        .counts = counts,
                                        .lengths = lengths,
                                        .scale = common->scale,
                                        .causal = causal,
                                        .windowed = 1,
                                        .window_before = before,
                                        .window_after = after,
                                        .kernel_hint = common->kernel_hint,
                                        .page_table = page_table};
}
