# Runs a compiler's command line, keeps its messages in OBJECT.report, and shows all but ptxas's statistics.
previous=
for argument; do
  [ "$previous" != -o ] || report=$argument.report
  previous=$argument
done
"$@" >"$report" 2>&1
status=$?
grep -Ev '^ptxas info *: (Used|Comp|Function|[0-9]+ bytes)|bytes stack frame' "$report" >&2
exit $status
