/* Stands in for the driver of CUDA 11.4, which every toolkit that we build with refuses. */
int cuDriverGetVersion(int* version) { /* NOLINT(readability-identifier-naming,misc-use-internal-linkage) */
  *version = 11040;
  return 0;
}
