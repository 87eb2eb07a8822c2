"""Run ONNX's node conformance cases: conformance.py [--device D]... [--update] [GLOB...]

The exit status is 1 if a case is neither passed, refused by name, nor listed in faulty_cases.py.
--update records the results in not_passing.json, to which the tests hold each case.
"""

import argparse
import logging
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

import faulty_cases
import node_cases
import numpy as np
import pinned

sys.path.insert(0, str(node_cases.BUILD / "python"))
import plumb

SECONDS_PER_CASE = 60
Verdict = tuple[str, str]
"""One of passed, refused, faulty, wrong, failed or crashed; and the details."""


def mismatch(got, expected, rtol, atol, exact_types) -> str:
    """Compare as ONNX's own runner does. Gives an empty string if they agree."""
    if expected.dtype.name == "bfloat16":
        expected, rtol = expected.astype(np.float32), max(rtol, 2**-6)
    if expected.dtype.name.startswith(("float8", "float4")):
        expected, rtol, atol = expected.astype(np.float32), 0, 0
    if expected.dtype.name.endswith(("int4", "int2")):
        expected = expected.astype(np.uint8 if expected.dtype.name.startswith("u") else np.int8)
    if got.shape != expected.shape:
        return f"has shape {got.shape}, not {expected.shape}"
    if got.dtype != expected.dtype and (exact_types or expected.dtype.kind != "f"):
        return f"has type {got.dtype}, not {expected.dtype}"
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            got = got.astype(expected.dtype).astype(np.float64)
            bad = ~np.isclose(got, expected.astype(np.float64), rtol, atol, equal_nan=True)
    else:
        bad = got != expected
    if not bad.any():
        return ""
    return f"differs at {bad.sum()} of {bad.size}: {got[bad][:4]}, not {expected[bad][:4]}"


def first_mismatch(results, expected, case, device) -> str:
    for got, wanted in zip(results, expected, strict=True):
        for name, values in wanted.items():
            if text := mismatch(got[name], values, case.rtol, case.atol, device != "reference"):
                return f"'{name}' {text}"
    return ""


def is_nearer_to_exact(results, exact, case, device) -> bool:
    for outputs, truths, expected in zip(results, exact, case.expected, strict=True):
        for name, truth in truths.items():
            got, given = outputs[name], expected[name]
            if mismatch(
                got, truth.astype(given.dtype), case.rtol, case.atol, device != "reference"
            ):
                return False
            missed = ~np.isclose(got.astype(np.float64), given, case.rtol, case.atol)
            if (np.abs(got - truth) > np.abs(given - truth))[missed].any():
                return False
    return True


def judge(case, device, options) -> Verdict:
    try:
        engine = plumb.build(case.model, device=device, threads=1, **options)
        results = [engine.run(feed) for feed in case.feeds]
    except plumb.UnsupportedError as error:
        return "refused", " ".join(str(error).split())
    except plumb.Error as error:
        return "failed", f"{type(error).__name__}: {error}"
    text = first_mismatch(results, case.expected, case, device)
    if not text:
        return "passed", ""
    if case.name in faulty_cases.FAULTY:
        reason, compute = faulty_cases.FAULTY[case.name]
        exact = [compute(feed) for feed in case.feeds]
        if is_nearer_to_exact(results, exact, case, device):
            return "faulty", reason
    return "wrong", text


def serve(connection, device, options):
    logging.getLogger("plumb").setLevel(logging.ERROR)
    while case := connection.recv():
        connection.send(judge(case, device, options))


def run_share(pending, device, options) -> dict[str, Verdict]:
    """Judge cases in a child process, which is replaced if it dies or hangs."""
    context = multiprocessing.get_context("spawn")
    verdicts, child = {}, None
    for case in pending:
        if child is None:
            connection, other_end = context.Pipe()
            child = context.Process(target=serve, args=(other_end, device, options))
            child.start()
            other_end.close()
        try:
            connection.send(case)
            if not connection.poll(SECONDS_PER_CASE):
                child.kill()
            verdicts[case.name] = connection.recv()
        except (EOFError, ConnectionError):
            child.join()
            verdicts[case.name], child = ("crashed", f"exit code {child.exitcode}"), None
    if child is not None:
        connection.send(None)
        child.join()
    return verdicts


def run(cases, device, jobs, **options) -> dict[str, Verdict]:
    pending = iter(list(cases))
    with ThreadPoolExecutor(jobs) as pool:
        shares = pool.map(lambda _: run_share(pending, device, options), range(jobs))
        return dict(sorted(item for share in shares for item in share.items()))


def cores() -> int:
    return len(os.sched_getaffinity(0))


def unexplained(verdicts) -> dict[str, Verdict]:
    return {k: v for k, v in verdicts.items() if v[0] not in ("passed", "refused", "faulty")}


def kinds_of(verdicts) -> dict[str, str]:
    return {name: kind for name, (kind, _) in verdicts.items()}


def show(verdicts, device) -> None:
    for name, (kind, detail) in verdicts.items():
        if kind != "passed":
            print(f"{kind:8}{name}: {detail[:240]}")
    counts = Counter(kinds_of(verdicts).values())
    share = counts["passed"] / max(len(verdicts), 1)
    print(f"{device}: {dict(counts)}; {share:.1%} of {len(verdicts)} pass")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--device", action="append", help="cpu; with --update, the reference too")
    parser.add_argument("--jobs", type=int, default=cores())
    parser.add_argument("--no-fusion", action="store_true")
    parser.add_argument("--dynamic", action="store_true", help="leave every input size open")
    parser.add_argument("--update", action="store_true", help="record which cases do not pass")
    args = parser.parse_intermixed_args()
    if args.update and (args.globs != ["*"] or args.dynamic or args.no_fusion):
        parser.error("--update records a plain run of all the cases")
    cases = [c for c in node_cases.load().values() if any(fnmatch(c.name, g) for g in args.globs)]
    if args.dynamic:
        cases = list(map(node_cases.with_dynamic_sizes, cases))
    failed = not cases
    for device in args.device or (["cpu", "reference"] if args.update else ["cpu"]):
        verdicts = run(cases, device, args.jobs, fusion=not args.no_fusion)
        show(verdicts, device)
        if unexplained(verdicts):
            failed = True
        elif args.update:
            pinned.update(kinds_of(verdicts), device)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
