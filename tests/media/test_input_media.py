"""Images and PDFs in a run's input and in a client tool's result."""

import base64

import pytest

from app.simulator.client import Reply, tool_use
from tests.media.samples import (
    PDF,
    build_image,
    build_media_block,
    build_pdf,
    build_png,
    build_zip,
    open_image,
    read_fixture,
)

PDF_MEDIA_TYPE = "application/pdf"


def get_last_content(model):
    return model.calls()[-1].request["messages"][-1]["content"]


def replace_data(file_block, data):
    return file_block | {"source": file_block["source"] | {"data": data}}


def test_file_is_sent_regardless_of_declared_type_or_base64_variant(api, model, agent):
    image = build_image("JPEG")
    image += b"\xff" * (4 - len(image) % 3)  # Its base64 then has padding.
    base64_variants = [
        base64.encodebytes(image).decode().replace("\n", "\r\n"),
        base64.b64encode(image).decode().rstrip("="),
        base64.urlsafe_b64encode(image).decode(),
    ]
    input = [
        build_media_block(build_png(), "image/jpeg"),
        build_media_block(build_png(), PDF_MEDIA_TYPE) | {"title": "Only a document has one"},
        build_media_block(PDF, "image/png"),
        *(replace_data(build_media_block(image, "image/jpg"), data) for data in base64_variants),
    ]

    assert api.run(agent, input).status == "completed"
    assert [sent_block["source"] for sent_block in get_last_content(model)[-6:]] == [
        *[build_media_block(build_png())["source"]] * 2,
        build_media_block(PDF, PDF_MEDIA_TYPE)["source"],
        *[build_media_block(image, "image/jpeg")["source"]] * 3,
    ]


def test_session_with_a_large_photo_can_exceed_20_images(api, model, agent):
    photo = build_media_block(build_image("JPEG", (8160, 6120), "L", 90), "image/jpeg")

    assert api.run(agent, [photo], session_id="chat").status == "completed"
    assert open_image(get_last_content(model)[-1]).size == (2000, 1500)
    assert (
        api.run(agent, [build_media_block(build_png())] * 21, session_id="chat").status
        == "completed"
    )
    assert len(model.calls()) == 2


def test_omitted_frames_add_a_note_for_the_model(api, model, agent):
    second_page = open_image(build_media_block(build_png()))
    api.run(
        agent, [build_media_block(build_image("TIFF", save_all=True, append_images=[second_page]))]
    )

    image, note = get_last_content(model)[-2:]
    assert open_image(image).format == "PNG" and "Only the first is shown" in note["text"]


def test_a_long_pdf_becomes_a_text_document_with_its_title(api, model, agent):
    manual = build_media_block(build_pdf(*["Step"] * 200), PDF_MEDIA_TYPE) | {"title": "Manual"}

    assert api.run(agent, [manual]).status == "completed"
    document = get_last_content(model)[-1]
    assert (document["title"], document["source"]["type"]) == ("Manual", "text")
    assert document["source"]["data"].startswith("[The PDF has 200 pages")
    assert document["source"]["data"].endswith("[Page 200 of 200]\nStep\n")


REJECTED = {
    "needs a password": build_media_block(read_fixture("user_password.pdf"), PDF_MEDIA_TYPE),
    "the PDF is damaged": build_media_block(PDF[:100], PDF_MEDIA_TYPE),
    "the image is damaged": build_media_block(build_image("JPEG", (640, 480))[:-200]),
    "not an image or a PDF": build_media_block(b"<html>Not found</html>", PDF_MEDIA_TYPE),
    "Word document": build_media_block(build_zip("word/document.xml"), PDF_MEDIA_TYPE),
    "not valid base64": replace_data(build_media_block(build_png()), "AAAAA"),
}


def test_unsupported_file_returns_422_with_its_index_and_cause(api, model, agent):
    for cause, file_block in REJECTED.items():
        input = [{"type": "text", "text": "Look"}, file_block]
        body = {"agent": agent, "input": input, "variables": {"plan": "free"}}
        response = api.request("POST", "/v1/runs", json=body)

        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (422, "invalid_media")
        assert error["message"].startswith("input.1: ") and cause in error["message"]
    assert api.get("/v1/runs").data == []


def test_idempotent_retry_matches_after_file_conversion(api, agent):
    def post(*input):
        body = {"agent": agent, "input": input, "wait": True}
        return api.request("POST", "/v1/runs", json=body, headers={"Idempotency-Key": "once"})

    document = build_media_block(read_fixture("owner_password.pdf"), PDF_MEDIA_TYPE)
    first, retry = (post(document, build_media_block(build_png(2001, 2))).json() for _ in range(2))

    assert (first["status"], first["id"]) == ("completed", retry["id"])
    assert post(document, build_media_block(build_png(2002, 2))).status_code == 409


def test_a_preview_shows_the_converted_file(admin, agent):
    path = f"/v1/admin/agents/{agent}/preview"
    preview = admin.request(
        "POST", path, json={"input": [build_media_block(build_image("BMP"))]}
    ).json()

    assert open_image(preview["request"]["messages"][0]["content"][-1]).format == "PNG"


@pytest.mark.parametrize("is_error", [False, True])
def test_a_client_tools_files_are_converted_or_become_notes(tenant_env, api, model, is_error):
    tool = {"type": "client", "name": "capture", "input_schema": {"type": "object"}}
    model.script(Reply(content=[tool_use("capture", id="use")]), "Done")
    run = api.wait_for(api.start_run(tenant_env.put_agent(tools=[tool])), "waiting")
    media = [
        build_media_block(build_png(4000, 100), "image/jpeg"),
        build_media_block(read_fixture("owner_password.pdf"), PDF_MEDIA_TYPE)
        | {"title": "Invoice"},
        REJECTED["needs a password"],
    ]
    result = {"tool_use_id": "use", "output": "Captured", "media": media, "is_error": is_error}
    path = f"/v1/runs/{run.id}/tool-results"

    assert api.request("POST", path, json=result).is_success
    assert api.wait_for(run, "completed").output == "Done"
    assert api.request("POST", path, json=result).is_success
    text, image, document = get_last_content(model)[0]["content"]
    assert text["text"].startswith("[The tool failed.]\nCaptured" if is_error else "Captured")
    assert "from 4000x100 to 2000x50" in text["text"] and "needs a password" in text["text"]
    assert (open_image(image).size, document["title"]) == ((2000, 50), "Invoice")
