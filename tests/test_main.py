from tests.reference import run_python


def test_the_demo_prints_a_trace_and_ends_with_the_held_out_accuracy(tmp_path):
    output = run_python("-W", "error::RuntimeWarning", "-m", "typednn", cwd=tmp_path)
    assert "(32,2) @ (2,64)" in output
    label, accuracy = output.splitlines()[-1].split(": ")
    assert label == "held-out accuracy"
    assert float(accuracy) >= 0.99
