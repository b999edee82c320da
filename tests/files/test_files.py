"""A user's files, through the API and through the built-in tools."""

import time

import pytest

from tests.files.support import request_file, upload_files
from tests.harness.api import SCOPES
from tests.media.samples import PDF, build_media_block, build_png, run_tool_calls

BOM = b"\xef\xbb\xbf"


def list_paths(api, user="ann", **params):
    return [file.path for file in api.get("/v1/files", user=user, **params).data]


def get_context_text(call):
    return call.request["messages"][0]["content"][1]["text"]


def test_file_round_trips_until_it_is_deleted(api):
    files = {"a/any.bin": bytes(range(256)), "a/empty": b"", "b 100%/計画?.md": BOM + b"x\r\n"}
    upload_files(api, {"a/any.bin": b"old"})
    upload_files(api, files)
    first = api.get("/v1/files", user="ann", limit=2)

    assert {path: request_file(api, "GET", path).content for path in files} == files
    assert [(file.path, file.size) for file in first.data] == [("a/any.bin", 256), ("a/empty", 0)]
    assert (
        list_paths(api, page=first.next_page)
        == list_paths(api, prefix="b 100%")
        == ["b 100%/計画?.md"]
    )
    assert [request_file(api, "DELETE", "a/empty").status_code for _ in range(2)] == [204, 404]
    assert request_file(api, "GET", "a/empty").json()["error"]["code"] == "file_not_found"


def test_paths_are_normalized_for_separators_and_unicode(api, call_tool):
    upload_files(api, {"cafe\u0301\\menu.txt": b"Soup"})

    assert list_paths(api) == list_paths(api, prefix="cafe\u0301\\") == ["café/menu.txt"]
    assert call_tool("glob_files", pattern="./cafe\u0301/*") == "café/menu.txt"
    assert call_tool("read_file", path="/café/menu.txt") == "Soup"


def test_invalid_paths_and_oversized_files_are_rejected(api, call_tool):
    for path in ("", "a//b", "a/", "a\\..\\b", "a\tb", "x" * 1001):
        assert request_file(api, "PUT", path, b"x").json()["error"]["code"] == "invalid_path", path
    assert (
        request_file(api, "PUT", "big", bytes(10_000_001)).json()["error"]["code"]
        == "file_too_large"
    )
    assert call_tool("create_file", path="../up.txt", text="x").startswith("A path is")
    assert list_paths(api) == []


def test_full_workspace_rejects_growth(stack, tenant_env, api, call_tool):
    upload_files(api, {"a": b"x", "b": b"x"})
    where = "WHERE tenant_id = %s AND path = 'a'"
    stack.sql(f"UPDATE files SET size = 999999999 {where}", [tenant_env.tenant])

    assert request_file(api, "PUT", "c", b"x").json()["error"]["code"] == "workspace_full"
    assert "Delete some" in call_tool("edit_file", path="b", old_text="x", new_text="xx")
    upload_files(api, {"b": b"y"})


def test_files_are_isolated_by_user_and_tenant(tenant_env, api, model, agent, call_tool):
    upload_files(api, {"diary.md": b"Private"})
    other_tenant = tenant_env.create_client(scopes=[*SCOPES, "files:read", "files:write"])

    for client, user in ((api, "bob"), (other_tenant, "ann")):
        assert list_paths(client, user) == []
        for method in ("GET", "DELETE"):
            assert request_file(client, method, "diary.md", user=user).status_code == 404
        uses = [("read_file", {"path": "diary.md"}), ("search_files", {"text": "priv"})]
        run_tool_calls(client, model, agent, *uses, user=user)
        assert "Private" not in str(model.calls()[-1].request)
        assert "diary" not in get_context_text(model.calls()[-1])
    assert "no `user`" in call_tool("read_file", user=None, path="diary.md")
    assert request_file(tenant_env.api, "GET", "diary.md").status_code == 403


def test_erasing_a_user_deletes_only_their_files(api):
    for user in ("ann", "bob"):
        upload_files(api, {"a.md": b"x"}, user)
    api.delete("/v1/users/ann/content")

    assert (list_paths(api), list_paths(api, "bob")) == ([], ["a.md"])


def test_glob_matches_in_any_directory(api, call_tool):
    upload_files(api, dict.fromkeys(["plan.md", "myplan.md", "a/b/plan.md", "a/c.txt"], b""))

    assert call_tool("glob_files", pattern="**/plan.md") == "a/b/plan.md\nplan.md"
    assert call_tool("glob_files", pattern="*.txt") == "a/c.txt"
    assert call_tool("glob_files", pattern="[") == "No file matches."


def test_search_ignores_case_and_shows_the_match(api, call_tool):
    files = {
        "a.txt": BOM + "Straße\r\n\x0cÉΣ\r\n東京 cafe\u0301\r\n".encode(),
        "long.json": b"x" * 5000 + b" needle",
        "binary": b"\0needle",
        "large.log": b"\n" + b"x" * 5000 + b" needle\n" + b"." * 1_200_000,
    }
    upload_files(api, files)

    assert call_tool("search_files", text="STRASSE", pattern="*.txt") == "a.txt:1: Straße"
    assert call_tool("search_files", text="éς", pattern="*.txt") == "a.txt:2: \x0cÉΣ"
    assert (
        call_tool("search_files", text="東京 café", pattern="*.txt") == "a.txt:3: 東京 cafe\u0301"
    )
    assert call_tool("search_files", text="needle").split("\n") == [
        "binary:1: \ufffdneedle",
        f"large.log:2: {'x' * 293} needle",
        f"long.json:1: {'x' * 293} needle",
    ]


def test_a_long_file_is_read_in_pages(api, call_tool):
    upload_files(api, {"wide": (b"w" * 999 + b"\r\n") * 150, "tall": b"t\n" * 2001, "empty": b""})

    assert call_tool("read_file", path="wide").endswith(
        "w\n[150 lines in all. Go on from line 100.]"
    )
    assert call_tool("read_file", path="wide", from_line=100).count("w" * 999) == 51
    assert call_tool("read_file", path="tall").endswith("Go on from line 2001.]")
    assert call_tool("read_file", path="empty") == "[The file has 0 lines.]"


def test_images_and_pdfs_are_returned_and_unsupported_encodings_reported(api, call_tool):
    upload_files(
        api, {"shot.PNG": build_png(), "a.pdf": PDF, "notepad.txt": "Hi".encode("utf-16-le")}
    )

    assert call_tool("read_file", path="shot.PNG") == [build_media_block(build_png())]
    assert call_tool("read_file", path="a.pdf") == [build_media_block(PDF, "application/pdf")]
    assert "must be saved as UTF-8" in call_tool("read_file", path="notepad.txt")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("一つ\ndós\n셋\n", "一つ\n二\n三\n四\n"),
        ("\ufeff一つ\r\ndós\r\n셋\r\n", "\ufeff一つ\r\n二\r\n三\r\n四\r\n"),
        ("一つ\r\ndós\n셋\r\n", "一つ\r\n二\n三\n四\r\n"),
    ],
    ids=["unix", "windows", "mixed"],
)
def test_an_edit_keeps_the_files_bom_and_line_endings(api, call_tool, before, after):
    upload_files(api, {"a.txt": before.encode()})

    assert call_tool("read_file", path="a.txt") == "一つ\ndós\n셋"
    assert (
        call_tool("edit_file", path="a.txt", old_text="dós\n셋", new_text="二\n三\n四") == "Edited."
    )
    assert request_file(api, "GET", "a.txt").content == after.encode()


def test_ambiguous_edit_and_create_do_not_overwrite(api, call_tool):
    assert call_tool("create_file", path="a.txt", text="aaa") == "Created."
    assert "exists already" in call_tool("create_file", path="a.txt", text="other")
    assert "more than once" in call_tool("edit_file", path="a.txt", old_text="aa", new_text="b")
    assert "not at all" in call_tool("edit_file", path="a.txt", old_text="z", new_text="b")
    assert request_file(api, "GET", "a.txt").content == b"aaa"


def test_concurrent_edits_all_apply(api, model, agent):
    upload_files(api, {"a.txt": b"a b c d"})
    uses = [("edit_file", {"path": "a.txt", "old_text": c, "new_text": c.upper()}) for c in "abcd"]
    results = run_tool_calls(api, model, agent, *uses, user="ann")

    assert [result["content"] for result in results] == ["Edited."] * 4
    assert request_file(api, "GET", "a.txt").content == b"A B C D"


def test_a_read_only_agent_cannot_write(tenant_env, api, model):
    agent = tenant_env.put_agent(tools=[{"type": "files", "read_only": True}])
    tool_call = ("create_file", {"path": "a", "text": "x"})

    assert run_tool_calls(api, model, agent, tool_call, user="ann")[0]["is_error"]
    assert list_paths(api) == []


def test_10000_files_are_fast_and_their_truncated_listing_is_cached_per_user(
    stack, tenant_env, api, model, agent, call_tool
):
    stack.sql(
        """INSERT INTO files (tenant_id, user_id, path, size, content)
        SELECT %s, 'ann', 'notes/' || n || '.md', 1000, rpad('Note ' || n || '.', 1000)::bytea
        FROM generate_series(1, 10000) n""",
        [tenant_env.tenant],
    )
    started = time.monotonic()
    upload_files(api, {"todo.md": b"Rest"})
    assert call_tool("search_files", text="note 9999.").startswith("notes/9999.md:1: Note 9999.")
    assert call_tool("glob_files", pattern="notes/*").endswith(
        "(10,000 in all: narrow the pattern)"
    )
    assert call_tool("edit_file", path="todo.md", old_text="Rest", new_text="Work") == "Edited."
    assert call_tool("read_file", path="todo.md") == "Work"
    assert time.monotonic() - started < 20
    call_tool("glob_files", user="bob", pattern="*")

    first, *later, other_user_call, _ = model.calls()
    listing = get_context_text(first)
    assert len(listing) < 31_000 and "todo.md" in listing and "(and more in notes/:" in listing
    assert {call.cache_read_tokens for call in later} == {first.cache_write_tokens}
    assert 0 < other_user_call.cache_read_tokens < first.cache_write_tokens / 2


def test_a_later_turn_never_changes_the_listing_that_was_sent(api, model, agent):
    model.script("One", "Two", "Three")
    api.run(agent, user="ann", session_id="chat", context="Plan: free")
    upload_files(api, {"new.md": b"x"})
    api.run(agent, session_id="chat")
    api.run(agent, session_id="chat", context="Plan: paid")

    first, second, third = model.calls()
    assert get_context_text(first) == get_context_text(second) == get_context_text(third)
    assert "new.md" not in str(second.request)
    assert "new.md\n\nPlan: paid" in third.request["messages"][-1]["content"][0]["text"]
