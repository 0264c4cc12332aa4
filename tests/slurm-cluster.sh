#!/usr/bin/env bash
# Runs a command against a one-node SLURM cluster, in a network namespace that has only loopback. Needs root, and
# Debian's slurmctld, slurmd, slurm-client, munge and iproute2. There is no accounting, so `sacct` does not work.
set -euo pipefail

if [[ -z ${MBBENCH_TEST_CLUSTER:-} ]]; then
    MBBENCH_TEST_CLUSTER=$(mktemp -d) exec unshare --net bash "$0" "$@"
fi
home=$MBBENCH_TEST_CLUSTER
node=$(hostname -s)
export SLURM_CONF=$home/slurm.conf

stop() {
    scancel --full --signal=KILL --user=root || true
    for daemon in slurmd slurmctld munged; do
        [[ ! -f $home/$daemon.pid ]] || kill "$(<"$home/$daemon.pid")" || true
    done
    sleep 1
    rm -rf "$home"
}
trap stop EXIT

ip link set lo up
ip address add 127.0.0.2/8 dev lo # SLURM's name look-ups fail where 127.0.0.1 is the only address
chmod 755 "$home"
mkdir "$home/state" "$home/spool"

settings=(
    ClusterName=mbbench SlurmUser=root "SlurmctldHost=$node(127.0.0.1)"
    "StateSaveLocation=$home/state" "SlurmdSpoolDir=$home/spool"
    "SlurmctldPidFile=$home/slurmctld.pid" "SlurmctldLogFile=$home/slurmctld.log"
    "SlurmdPidFile=$home/slurmd.pid" "SlurmdLogFile=$home/slurmd.log"
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny ProctrackType=proctrack/linuxproc
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides
    # Short waits: a requeued job sits out the credential's lifetime.
    "AuthInfo=socket=$home/munge.sock,cred_expire=5" SchedulerParameters=batch_sched_delay=0,sched_interval=1 KillWait=15
    MaxArraySize=3 PreemptType=preempt/partition_prio PreemptMode=REQUEUE
    "NodeName=$node NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Features=fast"
    "PartitionName=main Nodes=ALL Default=YES"
    "PartitionName=urgent Nodes=ALL PriorityTier=2"
)
printf '%s\n' "${settings[@]}" >"$SLURM_CONF"

mungekey --create --keyfile="$home/munge.key"
munged --force --key-file="$home/munge.key" --socket="$home/munge.sock" \
    --pid-file="$home/munged.pid" --log-file="$home/munged.log" --seed-file="$home/munged.seed"
slurmctld
slurmd
for _ in {1..60}; do
    if [[ $(sinfo --noheader --partition=main --format=%t 2>/dev/null) == idle ]]; then
        "$@"
        exit
    fi
    sleep 0.5
done
tail "$home"/*.log >&2
echo "the test cluster did not come up" >&2
exit 1
