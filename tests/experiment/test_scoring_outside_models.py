"""`score` with a function or an ONNX file as its source."""

import jax
import numpy as np
import onnx
import pytest
import scored_code
from helpers import config_with, fashion, run_data
from onnx import helper, numpy_helper
from scipy import special

import calib_jax
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.export import export_run
from calib_jax.models import onnx_models
from calib_jax.runs.stored_run import StoredRun

SIZES = {"data.validation_size": 50, "data.test_size": 101, "evaluation.batch_size": 32}


def config(**changes):
    return config_with("quickstart/deterministic", SIZES | changes)


def save_onnx(path, weights, shape, dtype=onnx.TensorProto.FLOAT):
    """As `scored_code.linear`, on the input as it is laid out."""
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Sub", ["floats", "half"], ["centred"]),
        helper.make_node("Div", ["centred", "half"], ["scaled"]),
        helper.make_node("Flatten", ["scaled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["y"]),
    ]
    half = np.float32(127.5 if dtype == onnx.TensorProto.UINT8 else 0.5)
    constants = [
        numpy_helper.from_array(x, k) for k, x in {"half": half, "weights": weights}.items()
    ]
    inputs = [helper.make_tensor_value_info("x", dtype, shape)]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "linear", inputs, outputs, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return str(path)


def test_a_function_has_its_own_logits_on_rows_that_it_never_saw(tmp_path):
    results = calib_jax.score("scored_code:linear", tmp_path, config())
    run, test = StoredRun.open(tmp_path), fashion().test
    validation, tested = (run.read_predictions(x) for x in ("validation", "test"))
    assert (len(validation.ids), len(tested.ids)) == (50, 101)
    assert not set(validation.ids) & set(tested.ids)
    for saved in (validation, tested):
        rows = np.searchsorted(test.ids, saved.ids)
        expected = scored_code.linear(test.inputs[rows] / 255)
        np.testing.assert_allclose(saved.logits, expected, atol=1e-4)
        np.testing.assert_array_equal(saved.labels, test.labels[rows])
    probs = calib_jax.load(tmp_path).probabilities(test.inputs[rows[:3]])
    expected = special.softmax(tested.logits[:3] / results["temperature"], axis=1)
    np.testing.assert_allclose(probs, expected, atol=1e-5)
    with pytest.raises(InputError, match="runs outside JAX"):
        export_run(tmp_path, tmp_path / "export")


@pytest.mark.slow
def test_onnx_and_a_function_agree_under_shift_and_a_changed_file_is_noticed(tmp_path, capsys):
    file = save_onnx(tmp_path / "net.onnx", scored_code.WEIGHTS, [None, 1, 28, 28])
    noise = np.random.RandomState(0).randint(256, size=(20, 28, 28, 1)).astype(np.uint8)
    np.savez(tmp_path / "noise.npz", images=noise, labels=np.arange(20) % 2)
    keys = SIZES | {
        "evaluation.corruptions": "generated",
        "evaluation.corruption_types": "contrast",
        "evaluation.ood": str(tmp_path / "noise.npz"),
        "posthoc.name": "tta",
        "posthoc.flip": True,
    }
    words = [
        "score",
        file,
        "--config=quickstart/deterministic",
        f"--output_dir={tmp_path / 'onnx'}",
    ]
    words += [f"--config.{key}={value}" for key, value in keys.items()]
    assert main(words) == 0
    in_jax = jax.jit(scored_code.linear)
    expected = calib_jax.score(in_jax, tmp_path / "function", config(**keys))
    results = StoredRun.open(tmp_path / "onnx").results.values
    for key in ("test/ece", "generated/nll_contrast_5", "ood/noise/auroc_entropy"):
        assert results[key] == pytest.approx(expected[key], abs=1e-4)
    assert main(["train", "--eval_only", f"--output_dir={tmp_path / 'onnx'}"]) == 0
    assert main(words) == 0

    save_onnx(file, scored_code.WEIGHTS * np.float32(1.0001), [None, 1, 28, 28])
    assert main(words) == 2
    assert "net.onnx' has changed since" in capsys.readouterr().err
    with pytest.raises(InputError, match="has changed since"):
        calib_jax.load(tmp_path / "onnx")
    with pytest.raises(InputError, match="Pass it again"):
        calib_jax.load(tmp_path / "function")
    assert (
        calib_jax.load(tmp_path / "function", model=in_jax).temperature == expected["temperature"]
    )
    with pytest.raises(InputError, match="has changed since"):
        calib_jax.score(lambda x: in_jax(x[:, ::-1]), tmp_path / "function", config(**keys))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ([None, 3, 4, 5], onnx.TensorProto.FLOAT),
        ([2, 3, "height", "width"], onnx.TensorProto.FLOAT),
        (["N", 4, 5, 3], onnx.TensorProto.UINT8),
    ],
)
def test_an_onnx_files_input_decides_the_layout_the_type_and_the_batch(tmp_path, shape, dtype):
    rng = np.random.RandomState(0)
    weights = rng.normal(size=(60, 2)).astype(np.float32)
    images = rng.randint(256, size=(5, 4, 5, 3)).astype(np.float32) / 255
    function = onnx_models.as_function(
        save_onnx(tmp_path / "a.onnx", weights, shape, dtype), [4, 5, 3]
    )
    laid_out = images.transpose(0, 3, 1, 2) if shape[1] == 3 else images
    np.testing.assert_allclose(
        function(images), (2 * laid_out - 1).reshape(5, -1) @ weights, atol=1e-4
    )


def test_an_onnx_file_that_does_not_fit_is_refused(tmp_path):
    file = save_onnx(tmp_path / "a.onnx", np.zeros((27, 2), np.float32), [None, 3, 3, 3])
    (tmp_path / "text.onnx").write_text("no model")
    for path, shape, message in [
        (file, [8, 8, 3], "image_size"),
        (file, [3, 3, 3], "channels come first or last"),
        (str(tmp_path / "text.onnx"), [3, 3, 3], "can't be opened"),
        (str(tmp_path / "absent.onnx"), [3, 3, 3], "no file"),
    ]:
        with pytest.raises(InputError, match=message):
            onnx_models.as_function(path, shape)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda x: special.softmax(x, axis=1), {}, "seems to return probabilities"),
        (special.expit, {}, "seems to return probabilities"),
        (lambda x: x[:, :7], {}, r"10 classes, but it returned the shape \(6, 7\)"),
        (lambda x: {"logits": x}, {}, "returned dict"),
        (lambda x: x * np.nan, {}, "aren't finite"),
        (lambda x: x - x.mean(axis=0), {}, "model.eval"),
        (np.array, {"evaluation.attack_eps": [0.03]}, "needs gradients"),
        (np.array, {"evaluation.cost": True}, "evaluation.cost"),
        (np.array, {"posthoc.name": "laplace"}, "no features"),
        (np.array, {"inference.samples": 4}, "inference.samples"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, change, keys, message):
    with pytest.raises(InputError, match=message):
        calib_jax.score(lambda x: change(scored_code.linear(x)), tmp_path / "run", config(**keys))
    assert not (tmp_path / "run").exists()


def test_held_out_rows_from_the_test_part_keep_groups_whole_and_leave_half_to_test():
    images = np.random.RandomState(0).randint(256, size=(100, 4, 4, 1)).astype(np.uint8)
    labels, groups = np.arange(100) // 4 % 2, np.arange(100) // 4
    data = calib_jax.data.from_arrays(images[:20], labels[:20], test=(images[20:], labels[20:]))
    grouped = data.replace(
        train=data.train.replace(groups=groups[:20]), test=data.test.replace(groups=groups[20:])
    )
    keys = {"held_out_from_test": True, "validation_size": 5000, "calibration_size": 8}
    splits = run_data(None, data=grouped, **keys).splits
    assert {name: len(x) for name, x in splits.items()} == {
        "train": 20,
        "validation": 40,
        "calibration": 8,
        "test": 32,
    }
    assert sum(len(set(x.groups)) for x in splits.values()) == 25
    without_test = run_data(None, data=data.replace(test=None), held_out_from_test=True)
    assert "has no test part" in " ".join(without_test.description.warnings)
