// Marks a function that counts bits, so that it does so in one instruction.
#pragma once

// Schedules are built only for GPUs, and every x86 host of one has this instruction.
#ifdef __x86_64__
#define BSGEMM_COUNTS_BITS __attribute__((target("popcnt")))
#else
#define BSGEMM_COUNTS_BITS
#endif
