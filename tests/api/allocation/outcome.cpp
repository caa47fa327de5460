#include "allocation/outcome.h"

namespace api_test {

std::string outcome_faults(Trial& trial, bool succeeded) {
  trial.fetch();
  trial.operands().reset();
  return succeeded ? trial.faults() : trial.operands().changed_outputs();
}

}  // namespace api_test
