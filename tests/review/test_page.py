"""The gallery's page in a headless browser. tests/slow/test_firefox.py runs these tests in Firefox."""

import re
import shutil
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
import trimesh
from playwright.sync_api import expect

from canon_core.batch.database import open_result_database
from canon_core.formats.staging import lock_output_directory
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle
from canon_core.review.queries import PAGE_SIZE
from canon_core.synthetic.glb import GLTF_FROM_BLENDER
from tests.support.batch import (
    CANON_COMMAND,
    BackgroundProcess,
    collect_run_events,
    read_directory_files,
    read_report,
    serve_gallery,
    write_block_mesh,
    write_rotated_model,
)
from tests.support.browser import CHROMIUM_PATH, launch_browser, open_page, press_and_wait, wait_until_seen
from tests.support.gallery import create_client, find_card, post_decision

pytestmark = pytest.mark.skipif(CHROMIUM_PATH is None, reason="needs Chromium")

MARKUP_NAME = "<img src=x onerror=alert(1)> & co.glb"
LONG_NAME = "seats/old/BE\u0301NCH_" + "with_a_very_long_name_" * 5 + "v0042.glb"  # a decomposed accent, as on macOS
MODELS = {"seats/chair.glb": "chair", LONG_NAME: "bench", MARKUP_NAME: "mug"}

# Returns the visible texts whose WCAG contrast ratio against their composited background is below 4.5.
FIND_LOW_CONTRAST_SCRIPT = """() => {
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const paintColor = (color) => {
    context.fillStyle = color;
    context.fillRect(0, 0, 1, 1);
    const linear = [...context.getImageData(0, 0, 1, 1).data].map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const paintBackground = (element) => {
    if (element.parentElement) paintBackground(element.parentElement);
    return paintColor(getComputedStyle(element).backgroundColor);
  };
  return [...document.querySelectorAll("body *")].filter((element) => {
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!hasText || !element.checkVisibility()) return false;
    const ratio = paintBackground(element) / paintColor(getComputedStyle(element).color);
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((element) => element.textContent);
}"""


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def served_run(tmp_path_factory):
    """A run in which every pose has status `review`, with its gallery. `names` are in the order of the list."""
    directory = tmp_path_factory.mktemp("gallery")
    inputs, output = directory / "in", directory / "out"
    for name, category in MODELS.items():
        write_rotated_model(inputs / name, category, seed=1)
    (inputs / "empty.stl").touch()
    collect_run_events(inputs, "--out", output, "--threshold", 1, "-j", 1)
    records = read_report(output)
    names = sorted(MODELS, key=lambda name: (records[name]["confidence"], name))
    with serve_gallery(output) as url, create_client(url) as api:
        yield SimpleNamespace(inputs=inputs, output=output, url=url, api=api, records=records, names=names)


@pytest.fixture
def run(served_run):
    """`served_run`, whose overrides and flags are removed after each test."""
    yield served_run
    for card in served_run.api.get("cards").json()["cards"]:
        for _ in range(max(card["override_count"], card["is_flagged"])):
            card = post_decision(served_run.api, card, None, "undo")["card"]


@pytest.fixture
def page(browser, run):
    with open_page(browser) as page:
        page.goto(run.url)
        wait_until_seen(page)
        yield page


def assert_saved_rotation(run, name, rotation):
    """Check the report, and the rotation between the vertices that trimesh reads from the input and the output."""
    before, after = (
        trimesh.load(root / name, force="mesh", process=False).vertices for root in (run.inputs, run.output)
    )
    fitted = GLTF_FROM_BLENDER.T @ np.linalg.lstsq(before, after, rcond=None)[0].T @ GLTF_FROM_BLENDER
    np.testing.assert_allclose(fitted, rotation, atol=1e-5)
    record = read_report(run.output)[name]
    np.testing.assert_allclose(record["rotation"], rotation, atol=1e-9)
    assert (record["status"], record["reviewed"]) == ("ok", True)


def list_reviewed_names(run):
    return {name for name, record in read_report(run.output).items() if record["reviewed"]}


def get_alternative(run, name):
    return np.array(run.records[name]["alternatives"][0]["rotation"])


def accept_pose(page, key="Enter"):
    wait_until_seen(page)
    press_and_wait(page, key)


def test_decisions_reach_files_and_undo_restores_them_across_filters_and_reloads(page, run):
    files, (first, second, _) = read_directory_files(run.output), run.names
    expect(page.locator("#title")).to_have_text(first)
    press_and_wait(page, page.locator("[data-candidate='1']"))
    assert_saved_rotation(run, first, get_alternative(run, first))
    expect(page.locator("#title")).to_have_text(second)
    expect(page.locator("[data-count=reviewed]")).to_have_text("1")

    page.keyboard.press("o")
    accept_pose(page)
    assert (run.output / second).read_bytes() == (run.inputs / second).read_bytes()

    page.get_by_title(first).click()
    accept_pose(page)  # repeats the saved pose, which is an undo step of its own
    page.locator(".tabs").get_by_text("Failed").click()
    expect(page).to_have_url(re.compile("state=failed"))
    page.reload()
    expect(page.locator("#undo")).to_be_enabled()
    for expected_names in ({first, second}, {first}, set()):
        press_and_wait(page, "u")
        assert list_reviewed_names(run) == expected_names
    assert read_directory_files(run.output) == files
    expect(page.locator("#undo")).to_be_disabled()


def test_rotations_are_drafts_and_stray_typing_saves_nothing(page, run):
    name, posts = run.names[0], []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.keyboard.type("sea_sofa01\n")
    expect(page.locator("#list .badge").first).to_have_text("draft")
    page.keyboard.press("Escape")
    expect(page.locator("#tags")).not_to_contain_text("Draft")
    page.wait_for_timeout(1000)  # the page's TYPING_MILLISECONDS
    assert not posts

    for _ in range(3):  # a held key: nudges repeat, and quarter turns do not
        page.keyboard.down("a")
    page.keyboard.up("a")
    for _ in range(3):
        page.keyboard.down("z")
    page.keyboard.up("z")
    page.locator("[data-key=d]").focus()
    page.keyboard.press("Space")
    assert not posts
    accept_pose(page)  # Enter on the focused button accepts, and does not rotate again
    assert_saved_rotation(run, name, rotation_from_axis_angle(UP_AXIS, np.radians(88)) @ run.records[name]["rotation"])


def test_inverse_rotations_leave_output_unchanged(page, run):
    files = read_directory_files(run.output)
    for key in ("w", "x", "q", "e", "Shift+X", "s"):
        page.keyboard.press(key)
    accept_pose(page)
    assert (run.output / run.names[0]).read_bytes() == files[run.names[0]]


@pytest.mark.parametrize("selector", ["#accept", "[data-candidate='1']"])
def test_double_click_decides_one_asset(page, run, selector):
    press_and_wait(page, page.locator(selector))
    wait_until_seen(page)  # the slowest double click, whose second click finds the next asset displayed
    page.locator(selector).dispatch_event("click", {"detail": 2})
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    assert list_reviewed_names(run) == {run.names[0]}
    page.locator(selector).dblclick()
    expect(page.locator("#title")).to_have_text(run.names[2])
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    assert list_reviewed_names(run) == set(run.names[:2])


def test_pose_that_is_not_displayed_is_not_saved(page, run):
    script = "for (const key of ['z', 'Enter']) card.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    page.evaluate(script)  # in one task, so that no image can load in between
    expect(page.locator("#toast")).to_contain_text("not on screen")
    assert not list_reviewed_names(run)


def test_stale_tab_is_refused_and_open_tab_is_updated(browser, page, run):
    name = run.names[0]
    with open_page(browser) as stale_page:
        stale_page.add_init_script("Object.defineProperty(document, 'hidden', { value: true })")  # it does not poll
        stale_page.goto(run.url)
        wait_until_seen(stale_page)
        press_and_wait(page, "1")
        stale_page.keyboard.press("z")
        accept_pose(stale_page)
        expect(stale_page.locator("#error")).to_contain_text("changed in another tab")
        expect(stale_page.locator("[data-candidate='1']")).to_have_attribute("aria-pressed", "true")
        expect(stale_page.locator("#undo")).to_be_disabled()
        assert_saved_rotation(run, name, get_alternative(run, name))
        page.keyboard.press("ArrowUp")
        accept_pose(stale_page, "0")
    expect(page.locator("#notice")).to_contain_text("Changed in another tab")
    expect(page.locator("[data-candidate='0']")).to_have_attribute("aria-pressed", "true")
    press_and_wait(page, "u")  # must not erase the other tab's choice
    assert_saved_rotation(run, name, run.records[name]["rotation"])
    accept_pose(page, "Delete")
    assert_saved_rotation(run, name, get_alternative(run, name))


def test_refused_save_keeps_selection_and_marks_row(page, run):
    name = run.names[0]
    with lock_output_directory(run.output):
        expect(page.locator("#banner")).to_contain_text("A run is writing")
        press_and_wait(page, "Enter")
    expect(page.locator("#title")).to_have_text(name)
    expect(page.locator("#list .badge").first).to_have_text("not saved")
    expect(page.locator("#error")).to_contain_text("another run is using")
    moved_inputs = run.inputs.rename(run.inputs.with_name("moved"))
    try:
        expect(page.locator("#banner")).to_contain_text("has changed or moved")
    finally:
        moved_inputs.rename(run.inputs)
    expect(page.locator("#banner")).to_be_hidden()
    accept_pose(page)
    expect(page.locator("#list .badge").first).to_have_text("✓")


def test_filters_work_by_keyboard_persist_in_url_and_use_one_origin(page, run):
    requested_urls, names = [], page.locator("#list .name")
    page.on("request", lambda request: requested_urls.append(request.url))

    def expect_names(expected):
        expect(names).to_have_text([name.rpartition("/")[2] for name in expected])

    page.keyboard.press("Tab")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    expect(page.locator("#error")).to_have_text("empty.stl: the file is empty")
    page.keyboard.press("ArrowRight")
    expect_names([*run.names, "empty.stl"])
    page.keyboard.press("/")
    page.keyboard.type("v004 OLD\\bén")
    expect_names([LONG_NAME])
    page.locator("[name=search]").fill("%")
    expect(page.locator("#end")).to_contain_text("No asset matches")
    page.locator("[name=search]").fill("")

    category = run.records["seats/chair.glb"]["category"]
    page.locator("[name=category]").select_option(category)
    expect_names(name for name in run.names if run.records[name]["category"] == category)
    page.locator("[name=category]").select_option("")
    for snapped in (True, False):
        page.locator("[name=snapped]").select_option(str(snapped).lower())
        expect_names(name for name in run.names if run.records[name]["snapped"] == snapped)
    page.locator("[name=snapped]").select_option("")
    page.get_by_title(MARKUP_NAME).first.click()
    expect(page.locator("#title")).to_have_text(MARKUP_NAME)

    seats = [name for name in run.names if name.startswith("seats/")]
    page.locator("[name=directory]").fill("seats")
    expect_names(seats)
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    expect(page).to_have_url(re.compile(f"directory=seats.*{find_card(run.api, seats[1])['id']}"))
    page.reload()
    expect_names(seats)
    expect(page.locator("#title")).to_have_text(seats[1])
    assert all(url.startswith(run.url) for url in requested_urls)


def test_end_of_list_leads_to_skipped_assets_and_finished_run_opens_on_all(page, run):
    page.keyboard.press("ArrowDown")
    accept_pose(page)
    accept_pose(page)
    expect(page.locator("#show-skipped")).to_contain_text("1 asset still to review")
    page.keyboard.press("Enter")
    expect(page.locator("#list li")).to_have_count(1)
    expect(page.locator("#title")).to_have_text(run.names[0])
    accept_pose(page)
    expect(page.locator("#end h2")).to_have_text("Nothing is left to review")
    page.goto(run.url)
    expect(page.locator("#list li")).to_have_count(len(run.records))


def test_grid_accepts_and_flags_selection_with_one_undo_step_each(page, run):
    files = read_directory_files(run.output)
    page.keyboard.press("g")
    expect(page.locator("#list img[src*='size_pixels=176']:not(.loading)")).to_have_count(len(run.names))
    for key in ("Space", "ArrowRight", "ArrowRight", "Space"):
        page.keyboard.press(key)
    press_and_wait(page, "Enter")
    assert list_reviewed_names(run) == {run.names[0], run.names[2]}
    page.keyboard.press("Control+a")
    press_and_wait(page, "f")
    expect(page.locator("#list .badge")).to_have_text(["flagged"] * 3)
    expect(page.locator("[data-count=review]")).to_have_text("3")
    press_and_wait(page, "u")
    expect(page.locator("[data-count=review]")).to_have_text("1")
    press_and_wait(page, "u")
    assert read_directory_files(run.output) == files


def test_orbit_moves_camera_and_not_pose(page, run):
    image = page.locator("#after")
    page.keyboard.press("Shift+ArrowLeft")
    expect(image).to_have_attribute("src", re.compile("azimuth=50&elevation=25"))
    page.mouse.move(950, 300)
    page.mouse.down()
    page.mouse.move(990, 200, steps=2)
    page.mouse.up()
    expect(image).to_have_attribute("src", re.compile("size_pixels=448&azimuth=30&elevation=-25"))
    accept_pose(page)
    assert_saved_rotation(run, run.names[0], run.records[run.names[0]]["rotation"])


def test_small_window_fits_controls_and_name_suffix_with_sufficient_contrast(page):
    page.set_viewport_size({"width": 900, "height": 600})
    page.locator(".tabs").get_by_text("All").click()
    expect(page.locator("#list li")).to_have_count(4)
    page.get_by_title(LONG_NAME).first.click()
    for locator in page.locator("#card :is(button, figure):visible, #title > :last-child, .name > :last-child").all():
        expect(locator).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("[document.documentElement, card].every((box) => box.scrollHeight <= box.clientHeight)")
    for scheme in ("light", "dark"):
        page.evaluate("(scheme) => document.documentElement.style.colorScheme = scheme", scheme)
        assert page.evaluate(FIND_LOW_CONTRAST_SCRIPT) == []


def test_page_follows_rerun_and_paginates_and_reports_stopped_and_restarted_server(browser, tmp_path):
    inputs, output = tmp_path / "in", tmp_path / "out"
    path = write_block_mesh(inputs / "00.stl", seed=0)
    arguments = (inputs, "--out", output, "--square-only", "-j", 1)
    collect_run_events(*arguments)
    with open_page(browser) as page:
        with serve_gallery(output) as url:
            page.goto(url)
            wait_until_seen(page)
            for index in range(1, PAGE_SIZE + 3):
                shutil.copy(path, inputs / f"{index:02}.stl")
            collect_run_events(*arguments, "--floor")
            expect(page.locator("#notice")).to_contain_text("Changed in another tab or by a run")
            expect(page.locator("[data-count=all]")).to_have_text(str(PAGE_SIZE + 3))
            page.locator("#list li").nth(PAGE_SIZE - 1).scroll_into_view_if_needed()
            page.locator("#list li").nth(PAGE_SIZE + 2).click()
            with open_result_database(output) as database:
                query = "SELECT id, title FROM cards ORDER BY rank DESC, title DESC"
                last_id, last_title = database.connection.execute(query).fetchone()
            expect(page).to_have_url(re.compile(last_id))
            page.reload()
            expect(page.locator("#title")).to_have_text(last_title)
            expect(page.locator("#show-earlier")).to_be_visible()
        expect(page.locator("#banner")).to_contain_text("The server has stopped")
        with BackgroundProcess([*CANON_COMMAND, "review", output, "--no-browser", "--port", urlsplit(url).port]):
            expect(page.locator("#banner")).to_contain_text("The server was restarted")
