//! `/api/ward/scopes`

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{ALL_NAMESPACES, DEFAULT_NAMESPACE, Pattern, Scope, SubjectName};
use wardmq_admin::{Consequences, RunMode, ScopeView, Step, default_namespace};

use super::outcome::run_step;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Query, Routes};

/// In one request. Their patterns are compiled before it is known whether the caller may give them.
const MAX_SCOPES_AT_ONCE: usize = 256;
/// Anyone who can log in can have these compiled, to as much as 1 MiB each.
const MAX_EXPRESSIONS_AT_ONCE: usize = 16;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_scopes)).routes(routes!(add_scopes)).routes(routes!(remove_scopes))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ScopeFilter {
    /// Only those given to this very user or group.
    subject: Option<String>,
    /// Only those that hold in this namespace.
    namespace: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScopeEdit {
    /// `NAME`, `user:NAME`, `group:NAME` or `REALM/NAME`.
    subject: String,
    /// Each is `KIND:ACTION`, or a whole scope as `export` writes it.
    scopes: Vec<String>,
    /// A namespace, or `*` for all. The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    /// Narrows them to names.
    on: Option<String>,
    /// Narrows them to routing keys.
    key: Option<String>,
    #[serde(default)]
    deny: bool,
}

#[derive(Serialize, ToSchema)]
struct ScopeOutcome {
    /// False if it was so already.
    changed: bool,
    /// The scopes as they were understood.
    scopes: Vec<ScopeView>,
    /// What makes the change mean less than it seems to.
    notes: Vec<String>,
    #[serde(flatten)]
    consequences: Consequences,
}

pub(super) fn parse_scopes(texts: &[String], namespace: &str) -> Result<Vec<Scope>> {
    if texts.iter().map(|text| text.matches("re:").count()).sum::<usize>() > MAX_EXPRESSIONS_AT_ONCE {
        return Err(Error::invalid(format_args!("use at most {MAX_EXPRESSIONS_AT_ONCE} regular expressions at once"))
            .hint("join them with `|`, or use globs"));
    }
    Ok(texts.iter().map(|text| Scope::parse(text, namespace)).collect::<Result<Vec<_>, _>>()?.concat())
}

impl ScopeEdit {
    fn parse(&self) -> Result<(SubjectName, Vec<Scope>)> {
        if self.scopes.is_empty() {
            return Err(Error::invalid("name at least one scope"));
        }
        if self.scopes.len() > MAX_SCOPES_AT_ONCE {
            return Err(Error::invalid(format_args!("name at most {MAX_SCOPES_AT_ONCE} scopes at once"))
                .hint("`wardmq apply` takes more"));
        }
        let [on, key] = [&self.on, &self.key].map(|text| text.as_deref().map(str::parse).transpose());
        let (on, key) = (on?, key?);
        let scopes =
            parse_scopes(&self.scopes, &self.namespace)?.into_iter().map(|scope| self.narrow(scope, &on, &key));
        Ok((self.subject.parse()?, scopes.collect::<Result<_>>()?))
    }

    fn narrow(&self, mut scope: Scope, on: &Option<Pattern>, key: &Option<Pattern>) -> Result<Scope> {
        // Ignoring the namespace would give far more than was asked for.
        if scope.kind().is_broker_wide() && ![DEFAULT_NAMESPACE, ALL_NAMESPACES].contains(&self.namespace.as_str()) {
            let reason = format!("{} holds for the whole broker, not in one namespace", scope.right());
            return Err(Error::invalid(reason).hint("leave out -n; --on narrows it to names"));
        }
        if (self.on.is_some() && scope.names().is_some()) || (self.key.is_some() && scope.keys().is_some()) {
            return Err(Error::invalid(format_args!("`{scope}` has its own pattern, and another is given beside it")));
        }
        if let Some(names) = on {
            scope = scope.on(names.clone())?;
        }
        if let Some(keys) = key {
            scope = scope.key(keys.clone())?;
        }
        Ok(if self.deny { scope.deny() } else { scope })
    }
}

/// List scopes
#[utoipa::path(get, path = "/api/ward/scopes", params(ScopeFilter), responses((status = OK, body = Vec<ScopeView>)))]
async fn list_scopes(Call { admin, who }: Call, Query(filter): Query<ScopeFilter>) -> Result<Json<Vec<ScopeView>>> {
    let subject = filter.subject.map(|name| name.parse()).transpose()?;
    Ok(Json(admin.scopes(&who, subject.as_ref(), filter.namespace.as_deref())?))
}

/// Give scopes, all or none
#[utoipa::path(post, path = "/api/ward/scopes/add", params(RunMode), request_body = ScopeEdit, responses((status = OK, body = ScopeOutcome)))]
async fn add_scopes(call: Call, mode: Query<RunMode>, edit: Json<ScopeEdit>) -> Result<Json<ScopeOutcome>> {
    edit_scopes(&call, edit, mode, |subject, scopes| Step::AddScopes { subject, scopes }).await
}

/// Take scopes away, all or none
#[utoipa::path(post, path = "/api/ward/scopes/remove", params(RunMode), request_body = ScopeEdit, responses((status = OK, body = ScopeOutcome)))]
async fn remove_scopes(call: Call, mode: Query<RunMode>, edit: Json<ScopeEdit>) -> Result<Json<ScopeOutcome>> {
    edit_scopes(&call, edit, mode, |subject, scopes| Step::RemoveScopes { subject, scopes }).await
}

async fn edit_scopes(
    call: &Call,
    Json(edit): Json<ScopeEdit>,
    Query(mode): Query<RunMode>,
    step: fn(SubjectName, Vec<Scope>) -> Step,
) -> Result<Json<ScopeOutcome>> {
    let (subject, scopes) = edit.parse()?;
    let views = scopes.iter().map(|scope| ScopeView::of(&subject, scope)).collect();
    let outcome = run_step(call, step(subject.clone(), scopes), mode).await?;
    let notes = call.admin.unknown_realm(&subject).into_iter().collect();
    Ok(Json(ScopeOutcome { changed: outcome.changed, scopes: views, notes, consequences: outcome.consequences }))
}
