// A view with its rows and columns exchanged.
#pragma once

#include "core/problem.h"

namespace bsgemm {

inline View transposed(const View& view) {
  View result = view;
  result.row_stride = view.col_stride;
  result.col_stride = view.row_stride;
  return result;
}

}  // namespace bsgemm
