#!/bin/sh
# Slurm's Epilog: one line on what the job sent over RDMA from this node, or none if it used no RDMA.
# slurmd runs it as root and with no PATH. Its failure would drain the node, so it always ends soon, and with 0.
export PATH=/usr/bin:/bin

# Job numbers come round again, so leave out older jobs where Slurm gives the start. The clocks may differ a little.
case ${SLURM_JOB_START_TIME:-} in
    '' | 0* | *[!0-9]*) since=1970-01-02 ;;
    *) since=$(date -u -d "@$((SLURM_JOB_START_TIME - 60))" +%FT%TZ) ;;
esac

# From Slurm 26.05 a job's cgroup is named by its SLUID, unless CgroupJobIdPaths is set.
for name in "${SLURM_JOB_SLUID:-}" "${SLURM_JOB_ID:-}"; do
    [ -n "$name" ] || continue
    line=$(timeout -k 1 5 /usr/bin/cordon jobs --sum --since "$since" -- "job_$name" 2>/dev/null)
    [ -n "$line" ] || continue
    line="job ${SLURM_JOB_ID:-$name}${line#"job $name"}"
    # slurmd logs an Epilog's output only at debug2, so the line goes to syslog too.
    timeout -k 1 2 logger -t cordon -- "$line" 2>/dev/null
    (printf '%s\n' "$line")
    break
done
exit 0
