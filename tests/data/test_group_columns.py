"""A column such as patient_id is the group by default, in every reader."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_data, save_image

from calib_jax.data import from_arrays, read_dataset
from calib_jax.data.readers import tfds
from calib_jax.errors import InputError

PEOPLE = np.arange(120) // 6
LABELS = PEOPLE % 2
IMAGES = np.random.default_rng(0).integers(256, size=(120, 8, 8), dtype="u1")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    return [str(save_image(root / f"{row}.png", (row, 0, 0))) for row in range(120)]


@pytest.fixture
def manifest(photos, tmp_path):
    def save(**columns):
        pd.DataFrame({"path": photos, "label": LABELS, **columns}).to_csv(
            tmp_path / "manifest.csv", index=False
        )
        return tmp_path / "manifest.csv"

    return save


def divides_people(data):
    return sum(len(set(PEOPLE[x.ids])) for x in data.splits.values()) > 20


def from_before_groups_were_found(data):
    return data.description.replace(grouping=None, notes=[])


@pytest.mark.parametrize(
    "name",
    "patient_id person_id mrn participant study_id video animal_id slide_id PatientID".split(),  # noqa: SIM905
)
def test_a_column_with_a_groups_name_is_the_group(name, manifest):
    data = run_data(manifest(**{name: PEOPLE}, patient_age=PEOPLE // 3, has_lesion=LABELS))
    assert not divides_people(data)
    assert f"the same {name!r} are a group" in data.description.notes[0]


def test_a_key_turns_that_off_and_the_run_warns(manifest):
    data = run_data(manifest(patient_id=PEOPLE), find_groups=False)
    assert divides_people(data) and not data.description.notes
    assert "'patient_id' may fall into different splits" in data.description.warnings[0]


def test_several_candidates_are_refused_by_name(manifest):
    file = manifest(patient_id=PEOPLE, slide_id=np.arange(120) // 2)
    with pytest.raises(InputError, match=r"'patient_id', 'slide_id'.*data\.group_column"):
        run_data(file)
    data = run_data(file, group_column="patient_id")
    assert not divides_people(data) and "flatters" not in str(data.description.warnings)
    assert "'patient_id' may fall" in str(run_data(file, group_column="slide_id").description)


def test_a_column_that_cannot_affect_a_split_is_no_candidate(manifest):
    file = manifest(patient_id=PEOPLE, study_id="trial", slide_id=np.arange(120))
    assert run_data(file).description.grouping == {"column": "patient_id"}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"video": np.where(PEOPLE == 3, None, PEOPLE)}, r"no 'video' for 6 of.*18\.png"),
        ({"video": LABELS}, "too few groups"),
        ({"video": PEOPLE, "split": ["train", "train", "test"] * 40}, "20 groups have images in"),
    ],
)
def test_a_refusal_says_where_the_groups_came_from(columns, cause, manifest):
    with pytest.raises(InputError, match=f"{cause}.*from 'video'.*find_groups=False"):
        run_data(manifest(**columns))
    assert run_data(manifest(**columns), find_groups=False).splits


def test_a_stored_run_keeps_its_splits(manifest):
    ungrouped, grouped = run_data(manifest()), run_data(manifest(patient_id=PEOPLE))
    file = manifest(patient_id=PEOPLE, slide_id=np.arange(120) // 2)
    run_data(file, before=grouped.description).require_unchanged("run")
    earlier = run_data(file, before=from_before_groups_were_found(ungrouped))
    earlier.require_unchanged("run")
    assert divides_people(earlier) and earlier.splits["test"].groups is None


@pytest.mark.parametrize("key", ["patient_id", "train_patient_ids", "groups", "video_train"])
def test_an_npz_has_groups_too(key, tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=LABELS, **{key: PEOPLE})
    assert not divides_people(run_data(tmp_path / "data.npz"))
    assert divides_people(run_data(tmp_path / "data.npz", find_groups=False))


def test_any_array_of_an_npz_can_be_named_as_the_group(tmp_path):
    np.savez(file := tmp_path / "data.npz", images=IMAGES, labels=LABELS, farm=PEOPLE.astype("S"))
    assert not divides_people(run_data(file, group_column="farm"))
    with pytest.raises(InputError, match="no 'field' with one value for each"):
        run_data(file, group_column="field")


def test_a_tfds_set_has_groups_too(photos, tmp_path, monkeypatch):
    import tensorflow_datasets as library

    class Scans(library.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = library.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": library.features.Image(),
                "label": library.features.ClassLabel(num_classes=2),
                "id": np.int64,
                "patient": library.features.Text(),
            }
            return library.core.DatasetInfo(
                builder=self, features=library.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for i, path in enumerate(photos):
                yield i, {"image": path, "label": LABELS[i], "id": i, "patient": f"P{PEOPLE[i]}"}

    Scans.name = "scans"
    assert library.core.utils.gcs_utils._is_gcs_disabled
    config = library.download.DownloadConfig(try_download_gcs=False)
    Scans(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=config
    )
    assert not divides_people(run_data(None, data=read_dataset("scans", tmp_path)))
    monkeypatch.setattr(tfds, "_MAX_BYTES_IN_MEMORY", 0)
    groups = read_dataset("scans", tmp_path, group_column="patient").train.groups
    assert groups.tolist() == [f"P{person}" for person in PEOPLE]


@pytest.mark.parametrize("spellings", [("{}", "{}.0"), ("P{}", "p{}")])
@pytest.mark.parametrize("source", ["photos", "manifest.csv"])
def test_folders_of_one_group_are_merged_however_they_are_spelled(spellings, source, tmp_path):
    names = [spellings[row % 2].format(person) for row, person in enumerate(PEOPLE)]
    paths = [f"photos/{LABELS[row]}/{name}/{row}.png" for row, name in enumerate(names)]
    for row, path in enumerate(paths):
        save_image(tmp_path / path, (row, 0, 0))
    pd.DataFrame({"path": paths, "label": LABELS}).to_csv(tmp_path / "manifest.csv", index=False)
    data = run_data(tmp_path / source, group_by_folder=True)
    assert sum(data.description.num_groups.values()) == 20
    people = [
        {PEOPLE[paths.index(f"photos/{x.removeprefix('photos/')}")] for x in data.file_names(split)}
        for split in data.splits
    ]
    assert sum(map(len, people)) == 20
    earlier = run_data(
        tmp_path / source, before=from_before_groups_were_found(data), group_by_folder=True
    )
    assert sum(earlier.description.num_groups.values()) == 40


def test_groups_from_arrays_are_merged_too():
    names = [f"{'Pp'[row % 2]}{person}" for row, person in enumerate(PEOPLE)]
    assert not divides_people(run_data(None, data=from_arrays(IMAGES, LABELS, groups=names)))
