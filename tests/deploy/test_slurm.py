"""The batch script on a real Slurm, which runs in namespaces of the test's own."""

import os
import re
import shlex
import signal
import stat
from pathlib import Path

import pytest
from footprint import thread_files
from harness import BINARY, ROOT, overrides, step_of, wait_until, write_job
from sandbox import TOOLS, RemoteRun, rarely, start_on

pytestmark = pytest.mark.long

SCRIPT = ROOT / "deploy/slurm/cistern.sbatch"
UNPACKED = TOOLS / "slurm/usr"
EPOCHS = 5

CONFIGURATION = """
ClusterName=test
SlurmctldHost=head({head})
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=20
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/spool-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
CommunicationParameters=NoAddrCache
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=120
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=graceful Nodes=ALL GraceTime=120
PartitionName=plain Nodes=ALL Default=YES
"""

# Notes each role's words. A server takes its time to leave, as with a large checkpoint, and notes that it was given it.
# Trainers are slow while the file `slow` exists, and the nodes' GPUs are only declared.
WRAPPER = """#!/bin/bash
echo "$SLURMD_NODENAME $*" >>{folder}/started
if [[ $1 == trainer && -e {folder}/broken ]]; then exit 1; fi
if [[ $1 == trainer && -e {folder}/slow ]]; then set -- "$@" --pad-steps 500ms; fi
if [[ $1 == server ]]; then
  trap : TERM
  {binary} "$@"
  status=$?
  sleep 3
  echo "$SLURMD_NODENAME farewell" >>{folder}/started
  exit $status
fi
exec {binary} "${{@/#cuda:*/cpu}}"
"""


class Slurm:
    """`gpus` has a number for each node."""

    def __init__(self, network, gpus):
        if not UNPACKED.exists():
            pytest.skip("Slurm is not unpacked; ./run test --all does that on Debian and Ubuntu")
        self.head, self.folder = network.host("head", keys=None), network.folder
        self._login = network.host("login", keys=None)
        self.nodes = [network.host(f"n{number}", keys=None) for number in range(len(gpus))]
        (self.folder / "alternatives").mkdir()
        for program in UNPACKED.glob("*bin/*-wlm"):  # As an installation's alternatives would.
            link = self.folder / "alternatives" / program.parent.name / program.name.removesuffix("-wlm")
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(program.name)
        lines, devices = [CONFIGURATION.format(head=self.head.ip, folder=self.folder)], []
        for number, (node, count) in enumerate(zip(self.nodes, gpus, strict=True)):
            lines.append(f"NodeName=n{number} NodeAddr={node.ip} CPUs=2 RealMemory=1000 Gres=gpu:{count}")
            devices += [f"NodeName=n{number} Name=gpu File={self.folder}/gpu{each}" for each in range(count)]
        for each in range(max(gpus)):
            os.mknod(self.folder / f"gpu{each}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        (self.folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        (self.folder / "gres.conf").write_text("\n".join(devices) + "\n")
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        wrapper = self.folder / "cistern"
        wrapper.write_text(WRAPPER.format(folder=shlex.quote(str(self.folder)), binary=shlex.quote(str(BINARY))))
        wrapper.chmod(0o755)
        self._env = {"SLURM_CONF": str(self.folder / "slurm.conf"), "CISTERN": str(wrapper)}

        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = self._start(
            self.head, "munged", "--foreground", "--force", f"--socket={self.folder}/munge.socket", *files
        )
        munge.until((self.folder / "munge.socket").exists, "its socket")
        self.controller = self._start(self.head, "slurmctld", "-D")
        self._daemons = []
        for number, node in enumerate(self.nodes):
            # Jobs leave the daemon's session, but not its process namespace, and so they end with it.
            words = ["unshare", "--pid", "--kill-child", "--mount-proc", "slurmd", "-D", "-N", f"n{number}"]
            self._daemons.append(self._start(node, *words))
        self.controller.until(rarely(lambda: self.ask("sinfo", "-h", "-o", "%t") == "idle"), "idle nodes")

    def _start(self, host, *words, env=None):
        # Slurm looks for its parts under /usr.
        overlay = [
            "mount",
            "-t",
            "overlay",
            "-o",
            f"lowerdir={self.folder}/alternatives:{UNPACKED}:/usr",
            "overlay",
            "/usr",
        ]
        return start_on(host, *words, setup=[overlay, ["cd", self.folder]], env=self._env | (env or {}))

    def ask(self, *words, env=None):
        return self._start(self.head, *words, env=env).wait().out.strip()

    def submit(self, job, *options, out="the run", env=None):
        words = [SCRIPT, job, out, *overrides({"train.epochs": EPOCHS, "evaluation.every_steps": 0})]
        number = self.ask("sbatch", "--parsable", "--output", "slurm-%j.out", *options, *words, env=env)
        self._login.env["CISTERN_KEYS"] = str(self.folder / out / "keys")
        return number, RemoteRun(self._login, self.folder / out, self.controller)

    def wait_for(self, number, state):
        """What scontrol says of the job, once it is in `state`."""

        def look():
            facts = dict(re.findall(r"(\w+)=(\S*)", self.ask("scontrol", "show", "job", number)))
            assert facts["JobState"] in (state, "PENDING", "RUNNING", "SIGNALING", "COMPLETING"), self.output(number)
            return facts["JobState"] == state and facts

        return wait_until(rarely(look), f"job {number} to be {state}")

    def restart(self, number):
        """Gives a requeued job an hour, and shortens its pause. Without any, the node would take it for the old one."""
        self.ask("scontrol", "update", f"JobId={number}", "StartTime=now+3", "TimeLimit=60")

    def output(self, number):
        return (self.folder / f"slurm-{number}.out").read_text()

    def trainer_on(self, node):
        pids = [self._daemons[node].pid]
        for pid in pids:
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if words[1:2] == ["trainer"] and "--with-evaluator" not in words:
                return pid
            pids += [int(child) for children in thread_files(pid, "children") for child in children.split()]
        pytest.fail(f"node {node} has no trainer")

    def started(self, role):
        lines = (self.folder / "started").read_text().splitlines()
        return sorted(line for line in lines if line.split()[1] == role)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "slow").touch()
    return write_job(tmp_path / "job")


def assert_saved(run, reached):
    """Returns the step, which is that of a checkpoint."""
    summary = run.summary()
    assert summary["status"] == "stopped" and summary["steps"] >= reached["step"]
    assert step_of(summary["checkpoint"]) == summary["steps"]
    return summary["steps"]


def assert_finished(run):
    summary = run.summary()
    assert (summary["status"], summary["samples"], summary["eval"]["samples"]) == ("succeeded", 4000 * EPOCHS, 1000)


def test_a_job_ends_exactly_through_every_kind_of_requeue(network, job):
    slurm = Slurm(network, gpus=[0])
    number, run = slurm.submit(job, "--partition", "graceful")
    interruptions = {
        "pre-emption": ["sbatch", "--partition", "urgent", "--exclusive", "--output", "/dev/null", "--wrap", "true"],
        "an operator": ["scontrol", "requeue", number],
        "the time limit": ["scontrol", "update", f"JobId={number}", "TimeLimit=5"],  # Within the script's margin.
    }
    for restarts, (cause, command) in enumerate(interruptions.items(), 1):
        reached = run.wait_for_training()
        slurm.ask(*command)
        assert slurm.wait_for(number, "PENDING")["Restarts"] == str(restarts), cause
        step = assert_saved(run, reached)
        assert len(slurm.started("farewell")) == restarts, cause
        if restarts == len(interruptions):
            (slurm.folder / "slow").unlink()
        slurm.restart(number)
        wait_until(lambda step=step: f"step-{step:010}" in slurm.output(number).rpartition("resuming")[2], "a resume")
    assert slurm.wait_for(number, "COMPLETED")["ExitCode"] == "0:0"
    assert_finished(run)
    assert not list(slurm.nodes[0].temporary.iterdir())

    summary, trainers = run.summary(), slurm.started("trainer")
    slurm.wait_for(slurm.submit(job)[0], "COMPLETED")
    assert (run.summary(), slurm.started("trainer")) == (summary, trainers)


def test_each_node_starts_its_share_and_replaces_a_role_that_dies(network, job):
    slurm = Slurm(network, gpus=[4, 2])
    number, run = slurm.submit(job, "--nodes", 2, "--gpus", 6, env={"CISTERN_GPUS_PER_TRAINER": "2"})
    servers = [member for member in run.wait_for_training(3)["members"] if member["role"] == "server"]
    assert {server["address"].split(":")[0] for server in servers} == {node.ip for node in slurm.nodes}
    placed = [re.search(r"(\w+) .*--devices (\S+)", line).groups() for line in slurm.started("trainer")]
    assert placed == [("n0", "cuda:0,1"), ("n0", "cuda:2,3"), ("n1", "cuda:0,1")]

    (slurm.folder / "slow").unlink()
    os.kill(slurm.trainer_on(1), signal.SIGKILL)
    slurm.wait_for(number, "COMPLETED")
    assert "a trainer ended with status 137; starting another" in slurm.output(number)
    assert_finished(run)


def test_a_job_that_is_cancelled_or_fails_is_not_requeued(network, job):
    slurm = Slurm(network, gpus=[0])
    number, run = slurm.submit(job)
    reached = run.wait_for_training()
    slurm.ask("scancel", number)
    assert slurm.wait_for(number, "CANCELLED")["Restarts"] == "0"
    assert_saved(run, reached)

    number, _ = slurm.submit("absent.yaml", out="other")
    assert slurm.wait_for(number, "FAILED")["ExitCode"] == "2:0" and "absent.yaml" in slurm.output(number)

    (slurm.folder / "broken").touch()
    number, _ = slurm.submit(job)
    assert slurm.wait_for(number, "FAILED")["ExitCode"] == "1:0" and "after 3 restarts" in slurm.output(number)
