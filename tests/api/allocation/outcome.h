// Judges a call that may have been refused. The program with the simulated GPU has a definition of its own.
#pragma once

#include <string>

#include "harness/trial.h"

namespace api_test {

/// What is wrong after the trial's launch; empty if nothing is. The trial can then be launched again.
std::string outcome_faults(Trial& trial, bool succeeded);

}  // namespace api_test
