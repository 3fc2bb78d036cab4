"""`tfops convert` with a `transformers` model. The models are tiny folders, so nothing is downloaded."""

import json
import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import soundfile
import torch
import transformers as hf

import tfops
from graph_tests.generation.families import tiny
from graph_tests.shipping.standalone import run_alone
from tfops.hub import pooling, samples

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *re.findall(r"\S+", "the a of and is it film river good bad . ,"),
]
SIZES = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24)
TEXTS = ["the film is good", "a bad train , and the river of it ."]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def tokenizer():
    return hf.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})


def saved(model, processor):
    model.save_pretrained("model")
    processor.save_pretrained("model")
    return model.eval()


def bert(kind, **options):
    return saved(kind(hf.BertConfig(vocab_size=len(WORDS), initializer_range=0.3, **SIZES, **options)), tokenizer())


def with_config(**changes):
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


def with_pooling(config, *after):
    steps = [("Transformer", ""), ("Pooling", "1_Pooling"), *after]
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in steps]
    Path("model/1_Pooling").mkdir(parents=True)
    Path("model/modules.json").write_text(json.dumps(modules))
    Path("model/1_Pooling/config.json").write_text(json.dumps(config))


def picture(seed, size=(40, 30)):
    return PIL.Image.fromarray(np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)).resize(size)


def test_a_classifier_with_its_tokeniser_and_labels(command):
    model = bert(hf.BertForSequenceClassification, id2label={0: "bad", 1: "très bon", 2: "two\nlines"})
    Path("samples.txt").write_text("the film\n")
    status, out, _ = command("convert hf:model m.tflite --samples samples.txt")
    assert (status, "m_processor has what prepares its inputs" in out) == (0, True)
    assert Path("m_processor/labels.txt").read_text("utf-8") == "bad\ntrès bon\ntwo lines\n"
    inputs = hf.AutoTokenizer.from_pretrained("m_processor")(TEXTS * 2, padding=True, return_tensors="pt")
    found = run_alone(Path("m.tflite"), **inputs)
    np.testing.assert_allclose(found.pop("logits"), model(**inputs).logits.detach(), atol=1e-5)
    assert not found


@pytest.mark.slow
def test_a_tagger_has_fixed_sizes_for_a_device(command):
    model = bert(hf.BertForTokenClassification)
    assert command("convert model m.tflite --target gpu --max-length 16")[0] == 0
    inputs = tokenizer()(TEXTS[1:], padding="max_length", max_length=16, return_tensors="pt")
    found = run_alone(Path("m.tflite"), **{key: x.int() for key, x in inputs.items()})
    np.testing.assert_allclose(found["logits"], model(**inputs).logits.detach(), atol=1e-4)


@pytest.mark.slow
def test_a_classifier_without_a_pad_token_does_not_read_its_padding(command):
    words = hf.BertTokenizer(vocab=tokenizer().get_vocab(), pad_token=None, eos_token="[MASK]")
    config = hf.GPT2Config(vocab_size=len(WORDS), n_embd=16, n_layer=1, n_head=2, initializer_range=0.3)
    model = saved(hf.GPT2ForSequenceClassification(config), words)
    assert command("convert model m.tflite --max-length 16")[0] == 0
    padded = hf.AutoTokenizer.from_pretrained("m_processor")(
        TEXTS[0], padding="max_length", max_length=16, return_tensors="np"
    )
    right = model(**words(TEXTS[0], return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(run_alone(Path("m.tflite"), **padded)["logits"], right, atol=1e-5)
    with_config(pad_token_id=5)
    words.pad_token = "[MASK]"
    words.save_pretrained("model")
    assert "padding changes this model's logits" in command("convert model other.tflite --max-length 32")[2]


@pytest.mark.slow
def test_an_embedding_model_has_its_pooling(command):
    model = bert(hf.BertModel)
    with_pooling({"pooling_mode_mean_tokens": True}, ("Normalize", "2_Normalize"))
    assert command("convert hf:model m.tflite")[0] == 0
    found = run_alone(Path("m.tflite"), **tokenizer()(TEXTS, padding=True, return_tensors="np"))["sentence_embedding"]
    for row, text in zip(found, TEXTS, strict=True):
        mean = model(**tokenizer()(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        np.testing.assert_allclose(row, mean / mean.norm(), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "right"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, [1, 8]),
        ({"pooling_mode": "mean"}, [4]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, [12 / 3**0.5]),
        ({"pooling_mode_weightedmean_tokens": True}, [26 / 6]),
        ({"pooling_mode": ["lasttoken", "cls"]}, [3, 1]),
    ],
)
def test_kinds_of_pooling(config, right):
    with_pooling(config)
    states, mask = torch.tensor([[[1.0], [8.0], [3.0], [50.0]]]), torch.tensor([[1, 1, 1, 0]])
    assert pooling.pooling_of("model")(states, mask)[0].tolist() == pytest.approx(right)


@pytest.mark.slow
def test_an_image_classifier_is_quantised_on_a_folder(command):
    config = hf.ViTConfig(image_size=16, patch_size=8, num_labels=5, initializer_range=0.3, **SIZES)
    processor = hf.ViTImageProcessorPil(size={"height": 16, "width": 16})
    model = saved(hf.ViTForImageClassification(config), processor)
    Path("photos/cats").mkdir(parents=True)
    for seed in range(24):
        picture(seed).convert("L" if seed == 3 else "RGB").save(f"photos/cats/{seed}.{'JPG' if seed % 2 else 'png'}")
    for name in ("photos/._0.png", "photos/Thumbs.db"):
        Path(name).write_text("left by a file manager")
    assert command("convert hf:model m.tflite --samples photos --quantize int8")[0] == 0
    inputs = processor(images=[picture(seed) for seed in range(50, 70)], return_tensors="pt")
    right = model(**inputs).logits.detach().numpy()
    assert np.mean((run_alone(Path("m.tflite"), **inputs)["logits"] - right) ** 2) < right.var(0).mean() / 20


@pytest.mark.slow
def test_a_detector_takes_other_sizes(command):
    config = hf.YolosConfig(image_size=[32, 32], patch_size=8, num_detection_tokens=3, **SIZES)
    processor = hf.YolosImageProcessorPil(size={"shortest_edge": 48, "longest_edge": 96})
    model = saved(hf.YolosForObjectDetection(config), processor)
    assert command("convert hf:model m.tflite")[0] == 0
    pixels = processor(images=[picture(0, (100, 50))] * 3, return_tensors="pt")["pixel_values"]
    found = run_alone(Path("m.tflite"), pixel_values=pixels)
    assert sorted(found) == ["logits", "pred_boxes"]
    np.testing.assert_allclose(found["pred_boxes"], model(pixels).pred_boxes.detach(), atol=1e-5)


@pytest.mark.slow
def test_a_generative_model(command):
    model = saved(tiny("gpt2"), tokenizer())
    assert command("convert hf:model m.tflite")[0] == 0
    ids = torch.tensor([[5, 6, 7]])
    assert tfops.generate("m.tflite", input_ids=ids).tolist() == model.generate(ids, max_new_tokens=20).tolist()


@pytest.mark.parametrize("content", [b"one\ntwo \xc3\xa9", b"\xef\xbb\xbfone\r\n\r\n  \r\ntwo \xc3\xa9\r\n\r\n"])
def test_a_text_file_as_people_save_it(content):
    Path("samples.txt").write_bytes(content)
    assert samples.Text(None, 9, False).read(Path("samples.txt")) == ["one", "two é"]


@pytest.mark.slow
def test_a_checkpoint_may_lack_a_weight_that_only_training_reads(command):
    layers = dict(conv_dim=(8,), conv_kernel=(400,), conv_stride=(320,), num_conv_pos_embedding_groups=2)
    config = hf.Wav2Vec2Config(mask_time_prob=0, **layers, **SIZES)
    model = saved(hf.Wav2Vec2ForSequenceClassification(config), hf.Wav2Vec2FeatureExtractor())
    with_config(mask_time_prob=0.05)
    status, _, error = command("convert model m.onnx")
    assert status == 0, error
    sound = torch.randn(2, 5000)
    found = run_alone(Path("m.onnx"), input_values=sound)["logits"]
    np.testing.assert_allclose(found, model(sound).logits.detach(), atol=1e-5)


def test_sound_is_made_mono_at_the_models_rate():
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write("a.flac", np.stack([1.5 * tone(44_100), 0.5 * tone(44_100)], 1), 44_100)
    medium = samples.Sounds(hf.WhisperFeatureExtractor(), 9, False)
    np.testing.assert_allclose(medium.read(Path())[0][500:-500], tone(16_000)[500:-500], atol=1e-3)
    Path("b.wav").write_text("no sound")
    with pytest.raises(ValueError, match=r"b\.wav cannot be read as sound"):
        medium.read(Path())


def test_a_picture_of_16_bits_behind_a_link():
    for name in ("elsewhere", "photos"):
        Path(name).mkdir()
    Path("photos/link").symlink_to("../elsewhere")
    PIL.Image.fromarray(np.uint16([[0, 2560, 65535]])).save("elsewhere/a.png")
    (found,) = samples.Pictures(None, 9, False).read(Path("photos"))
    assert np.asarray(found)[0, :, 0].tolist() == [0, 10, 255]


def test_a_picture_that_cannot_be_read_is_named():
    medium = samples.Pictures(None, 9, False)
    with pytest.raises(ValueError, match=r"takes images, and \. holds none"):
        medium.read(Path())
    picture(0).save("a.png")
    for content, message in [
        (b"", r"b\.jpg is empty"),
        (Path("a.png").read_bytes()[:90], "cannot be read as an image"),
    ]:
        Path("b.jpg").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            medium.read(Path())


def remote_code():
    with_config(architectures=["Mine"], auto_map={"AutoModel": "mine.Mine", "AutoConfig": "mine.Config"})
    Path("model/mine.py").write_text("open('was_run', 'w')")


def in_the_way():
    Path("m_processor").mkdir()
    Path("m_processor/notes.txt").write_text("mine")


@pytest.mark.parametrize(
    ("prepare", "arguments", "message"),
    [
        (None, "hf:./no/such/folder", "was not found"),
        (None, "hf:", "needs a name"),
        (remote_code, "hf:model", "needs code of its own from the hub, which tfops never runs"),
        (lambda: with_config(model_type="future"), "model", "which transformers .* does not have"),
        (lambda: with_config(num_hidden_layers=2), "model", "weights, which would be random"),
        (Path("model/tokenizer.json").unlink, "model", "no tokeniser's files"),
        (Path("model/model.safetensors").unlink, "model", "cannot load the weights"),
        (lambda: bert(hf.BertForMultipleChoice), "model", "cannot be called with input_ids"),
        (lambda: Path("model/modules.json").write_text('{"a": 1}'), "model", "modules.json of model is damaged"),
        (None, "model --quantize int8", "needs --samples"),
        (None, "model --inputs x.npz", "--inputs is not for a transformers model"),
        (None, "model --samples s.txt", "s.txt: No such file"),
        (None, "model --samples model", "is a folder"),
        (lambda: Path("s.txt").write_bytes(b"\xef\xbb\xbf\r\n \r\n"), "model --samples s.txt", "s.txt is empty"),
        (lambda: Path("s.txt").write_text("good", "utf-16"), "model --samples s.txt", "not text in UTF-8"),
        (in_the_way, "model", "holds notes.txt, which is not this model's"),
    ],
)
def test_a_short_message_names_the_cause(prepare, arguments, message, command, capfd):
    bert(hf.BertForSequenceClassification)
    if prepare:
        prepare()
    capfd.readouterr()
    before = sorted(Path().rglob("*"))
    source, _, flags = arguments.partition(" ")
    status, _, error = command(f"convert {source} m.tflite {flags}")
    assert (status, error.count("\n"), len(error) < 320) == (2, 1, True), error
    assert re.search(message, error), error
    assert sorted(Path().rglob("*")) == before
