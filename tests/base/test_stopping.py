import signal

import pytest

from flowdro.base import stopping


def test_the_first_signal_stops_and_the_second_spares_the_cleanup():
    before = signal.getsignal(signal.SIGUSR2)
    with stopping.heeding(signal.SIGUSR1, signal.SIGUSR2):
        with pytest.raises(stopping.Stopped):
            signal.raise_signal(signal.SIGUSR2)
        signal.raise_signal(signal.SIGUSR1)
        assert stopping.received() == {signal.SIGUSR1, signal.SIGUSR2}
    assert (stopping.received(), signal.getsignal(signal.SIGUSR2)) == (set(), before)


def test_a_deferred_block_runs_to_its_end():
    done = []

    def work():
        with stopping.deferred():
            signal.raise_signal(signal.SIGUSR2)
            done.append("saved")
        done.append("went on")

    with stopping.heeding(signal.SIGUSR2), pytest.raises(stopping.Stopped):
        work()
    assert done == ["saved"]
