#!/bin/sh
# Slurm's TaskProlog: each line `export NAME=VALUE` goes into the task's environment.
# It runs in the task's cgroup and environment, so it counts on no PATH. Its failure would fail the task.
gate=/usr/lib/cordon/libcordon-gate.so
[ -r $gate ] || exit 0

if ! lines=$(/usr/bin/cordon run --print-environment 2>/dev/null); then
    # The job's own library path can keep cordon from starting.
    case ${LD_PRELOAD:-} in *libcordon-gate*) exit 0 ;; esac
    lines="LD_PRELOAD=${gate%/*}/\${PLATFORM}/${gate##*/}${LD_PRELOAD:+:$LD_PRELOAD}"
fi
printf '%s\n' "$lines" | while IFS= read -r line; do
    printf 'export %s\n' "$line"
done
