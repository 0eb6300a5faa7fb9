"""The manual's links lead somewhere, and its build commands find what they need."""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from harness import ROOT

FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def pages():
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [name for name in folders if name not in ("target", "node_modules") and name[0] != "."]
        yield from (Path(folder, name) for name in files if name.endswith(".md"))


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{repeat}" if repeat else slug for slug in slugs for repeat in range(slugs.count(slug))}


def leads_somewhere(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors(target))


def test_every_relative_link_and_anchor_leads_somewhere():
    relative = [(page, link) for page in pages() for link in map(urlsplit, links(page)) if not link.scheme]
    assert any(link.fragment for _, link in relative)
    broken = [
        f"{page.relative_to(ROOT)}: {link.geturl()}" for page, link in relative if not leads_somewhere(page, link)
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


@pytest.fixture(scope="module")
def workspace():
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version", "1"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def test_cargo_run_builds_the_broker_and_no_other_program(workspace):
    built = [package for package in workspace["packages"] if package["id"] in workspace["workspace_default_members"]]
    targets = [target for package in built for target in package["targets"]]
    assert [target["name"] for target in targets if target["kind"] == ["bin"]] == ["wardmq"]


def test_the_image_is_built_from_the_whole_workspace(workspace):
    """Cargo builds nothing while a member is missing."""
    rules = (ROOT / "scripts/deploy/Dockerfile.dockerignore").read_text().splitlines()
    copied = [ROOT / rule[1:] for rule in rules if rule.startswith("!")]
    manifests = [Path(package["manifest_path"]) for package in workspace["packages"]]
    assert [manifest for manifest in manifests if not any(map(manifest.is_relative_to, copied))] == []
