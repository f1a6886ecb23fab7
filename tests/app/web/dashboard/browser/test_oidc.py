"""Signing in through a provider that runs on loopback."""

import pytest
from oidc_provider_mock import User, run_server_in_thread
from oidc_provider_mock._app import OpenIDCode
from playwright.async_api import expect
from support.browsing import PATIENCE_MS, WAITER, button
from support.counterparts import free_port
from yarl import URL

from callboard.spec.errors import Refused
from callboard.web.oidc_settings import OidcSettings

pytestmark = pytest.mark.filterwarnings("ignore:get_jwt_config:DeprecationWarning")  # The provider calls it.

PEOPLE = {
    "kim": {"email": "kim@example.com", "groups": ["choir", "finance", "readers", "shop-team"]},
    "lee": {"email": "lee@example.com", "groups": ["shop-team"]},
    "stranger": {"email": "stranger@example.com", "groups": ["choir"]},
    "unverified": {"email": "kim@example.com", "email_verified": False, "groups": ["finance"]},
}


@pytest.fixture(scope="module")
def issuer():
    users = [User(sub=name, claims=claims) for name, claims in PEOPLE.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # For the provider, which has no TLS here.
        with run_server_in_thread(require_nonce=True, user_claims=users) as server:
            yield f"http://127.0.0.1:{server.server_port}"


@pytest.fixture(autouse=True)
def settings(monkeypatch, issuer):
    roles = "finance=approver, readers=viewer, shop-team=operator@shop"
    for name, value in {"ISSUER": issuer, "CLIENT_ID": "callboard", "CLIENT_SECRET": "s", "ROLES": roles}.items():
        monkeypatch.setenv(f"CALLBOARD_OIDC_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def new_page(runner, chromium):
    contexts = []

    async def new_page(url):
        contexts.append(await chromium.new_context(base_url=url))
        contexts[-1].set_default_timeout(PATIENCE_MS)
        # The provider's page would fetch its style sheet from the internet.
        await contexts[-1].route(lambda address: URL(address).host != "127.0.0.1", lambda route: route.abort())
        return await contexts[-1].new_page()

    yield new_page
    for context in contexts:
        runner.run(context.close())


async def sign_in(page, choice, address="/ui/"):
    await page.goto(address)
    await page.get_by_role("link", name="Sign in with your organisation").click()
    # The provider's releases differ in their buttons' wording.
    await page.locator(f'button[value="{choice}"]').first.click()


async def test_groups_give_roles_and_a_namespace_and_history_has_the_name(cli, site, new_page):
    async with site(cli.workflow(WAITER)) as (board, served):
        await board.deploy(cli.folder / cli.workflow(WAITER), namespace="shop")
        run = await board.start("/shop/flow", id="a")
        kim, lee = await new_page(served.url), await new_page(served.url)

        await sign_in(kim, "kim")
        await expect(button(kim, "Sign out")).to_be_visible()
        assert await (await kim.goto("/me")).json() == {
            "name": "kim@example.com",
            "roles": ["viewer", "approver"],
            "groups": ["finance", "readers"],
            "namespace": None,
        }

        await sign_in(lee, "lee", "/ui/run?id=a")
        await expect(lee.locator(".person")).to_contain_text("lee@example.com in shop")
        await button(lee, "Pause").click()
        await expect(button(lee, "Resume")).to_be_visible()
        assert [item.by async for item in run.history() if item.by] == ["lee@example.com"]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [("stranger", "in no group"), ("unverified", "not verified"), ("deny", "You are not signed in")],
)
async def test_somebody_whom_the_provider_does_not_vouch_for_stays_out(site, new_page, choice, cause):
    async with site() as (_, served):
        await sign_in(page := await new_page(served.url), choice)

        await expect(page.get_by_role("alert")).to_contain_text(cause)
        assert (await page.request.get("/me")).status == 401


@pytest.mark.parametrize("fault", ["another browser", "state", "nonce", "code"])
async def test_an_answer_that_is_not_to_this_browsers_question_is_refused(site, new_page, fault):
    async with site() as (_, served):
        client = (await new_page(served.url)).request
        question = URL((await client.get("/sign-in/oidc", max_redirects=0)).headers["location"])
        assert question.query["code_challenge_method"] == "S256"
        question = question.update_query({fault: "other"}) if fault in ("state", "nonce") else question
        answer = URL((await client.post(str(question), form={"sub": "kim"}, max_redirects=0)).headers["location"])
        if fault == "another browser":
            client = (await new_page(served.url)).request

        response = await client.get(str(answer.update_query(code="other") if fault == "code" else answer))

        assert (response.status, (await client.get("/me")).status) == (403, 401)


@pytest.mark.parametrize(("subject", "status"), [("kim", 200), ("lee", 401)])
async def test_claims_that_the_id_token_lacks_come_from_the_user_info_if_that_is_about_the_same_person(
    site, new_page, monkeypatch, subject, status
):
    monkeypatch.setattr(OpenIDCode, "generate_user_info", lambda *_: {"sub": subject})
    async with site() as (_, served):
        client = (await new_page(served.url)).request

        question = (await client.get("/sign-in/oidc", max_redirects=0)).headers["location"]
        answer = await client.post(question, form={"sub": "kim"})

        me = await client.get("/me")
        assert (me.status, "about somebody else" in await answer.text()) == (status, subject != "kim")
        assert (await me.json()).get("groups") == (["finance", "readers"] if subject == "kim" else None)


async def test_an_id_token_from_another_issuer_is_refused(site, new_page, monkeypatch, issuer):
    monkeypatch.setenv("CALLBOARD_OIDC_ISSUER", f"{issuer}//")
    async with site() as (_, served):
        await sign_in(page := await new_page(served.url), "kim")

        await expect(page.get_by_role("alert")).to_contain_text("not accepted")


async def test_a_provider_that_is_down_is_reported_and_tokens_still_work(site, new_page, monkeypatch):
    monkeypatch.setenv("CALLBOARD_OIDC_ISSUER", f"http://127.0.0.1:{free_port()}")
    async with site() as (_, served):
        page = await new_page(served.url)

        assert (await page.goto("/sign-in/oidc")).status == 502
        assert (await page.goto(served.link)).ok


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("CLIENT_ID", "", "needs CALLBOARD_OIDC_CLIENT_ID"),
        ("ISSUER", "http://id.invalid", "https"),
        ("ROLES", "finance", "GROUP=ROLE"),
        ("ROLES", "finance=king", "GROUP=ROLE"),
        ("ROLES", "team=admin@shop", "cannot be kept to a namespace"),
    ],
)
def test_a_faulty_setting_is_named(monkeypatch, name, value, cause):
    monkeypatch.setenv(f"CALLBOARD_OIDC_{name}", value)
    with pytest.raises(Refused, match=cause):
        OidcSettings.from_environment()
