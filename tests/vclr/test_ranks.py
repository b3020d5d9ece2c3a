from torch import distributed

from shapefirst.runtime import gather, leave_ranks
from tests.helpers import spawn


def come_and_go(rank, folder):
    for turn in range(40):
        assert gather(list(range(rank, 100))) == [list(range(100)), list(range(1, 100))]
        leave_ranks()
        distributed.init_process_group("gloo", f"file://{folder}/{turn}", rank=rank, world_size=2)


def test_ranks_part_right_after_a_collective_without_a_deadlock(tmp_path):
    spawn(come_and_go, tmp_path, tmp_path)
