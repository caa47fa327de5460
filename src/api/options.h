// Checks of a call's options that need no other argument.
#pragma once

#include "bsgemm.h"
#include "core/backend.h"

namespace bsgemm::api {

/// The options that a function takes beside `stream` and `threads`.
struct Takes {
  bool workspace = false;
  bool alpha = false;
  bool addend = false;      ///< And beta.
  bool activation = false;  ///< And slope.
  bool bias = false;        ///< And preactivation.
  bool gate = false;
  bool scale = false;        ///< And association.
  bool preferences = false;  ///< precision and kernel_hint.
  bool gather = false;
  bool gated = false;
  bool experts = false;  ///< preactivation, up_scale and down_scale.
  bool x_scale = false, w_scale = false;
};

/// The caller's options, or the defaults for null.
bsgemm_options read_options(const bsgemm_options* given, const Takes& takes);

/// `given`, or else the environment's. Never null.
const char* kernel_hint_or_default(const char* given);

Preferences preferences_of(const bsgemm_options& options);

/// Apart from the rest, since a query ignores the workspace. Its size is for the back end to judge.
void check_workspace(const bsgemm_options& options);

}  // namespace bsgemm::api
