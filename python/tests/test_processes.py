"""Threads, signals and child processes."""

import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import refused, start_python

import nestra

SPIN = "__global__ void spin(volatile int* flag) { while (*flag) {} }"


def test_other_threads_run_during_a_wait_and_ctrl_c_ends_it_and_the_program():
    child = start_python(f"""
        import signal, sys, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(60)
        flag = device.upload(1, nestra.i32)
        device.compile({SPIN!r}).spin.launch(flag, grid=1, block=1)
        try:
            threading.Timer(0.1, print, ["waiting"], dict(flush=True)).start()
            flag.download()
        except KeyboardInterrupt:
            del flag
            sys.exit(42)
        """)
    with child:
        try:
            assert child.stdout.readline() == "waiting\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(timeout=60) == 42
        finally:
            child.kill()


def test_threads_share_a_device_and_a_program(device):
    code = device.compile("__global__ void twice(nestra::Vec<long long>* v) { (*v)[0] *= 2; }")

    def work(number):
        uploaded = device.upload([number] * 1000)
        code.twice.launch(uploaded, grid=1, block=1, stream=device.stream() if number % 2 else None)
        return uploaded.download()[:2]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(40))] == [[2 * number, number] for number in range(40)]


def round_trip(value):
    return nestra.Device.emulator().upload(value).download()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_opens_a_device_of_its_own_and_its_errors_reach_the_parent(device, method):
    rows = [[1.0] * 100] * 5000
    uploaded = device.upload(rows)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(round_trip, [rows]) == rows
        with refused(path="value[1]"):
            pool.apply(round_trip, [[1, "a"]])
    assert uploaded.download() == rows


def test_a_forked_child_is_told_that_the_upload_is_its_parents():
    with start_python("""
        import os, sys, warnings
        warnings.simplefilter("ignore")
        uploaded = device.upload([[1.0]])
        if os.fork() == 0:
            for use in (uploaded.download, lambda: device.upload([1]), device.synchronize):
                try:
                    use()
                except nestra.WrongDeviceError as error:
                    print("fork" in str(error))
            sys.exit()
        print(os.wait()[1], uploaded.download())
        """) as child:
        assert child.communicate(timeout=60)[0] == "True\nTrue\nTrue\n0 [[1.0]]\n"


def test_a_failure_that_no_call_has_reported_is_printed_at_exit(capfd):
    child = start_python("""
        rows = device.upload([1, 2], list[nestra.i32])
        code = device.compile("__global__ void poke(nestra::Vec<int>* v) { (*v)[5] = 1; }")
        code.poke.launch(rows, grid=1, block=1)
        """)
    with child:
        assert child.wait(timeout=60) == 0
    assert "nestra: kernel `poke`: index 5 is out of bounds" in capfd.readouterr().err
