//! `/api/ward/audit` and `refusals`

use std::time::SystemTime;

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use wardmq_admin::Refusals;
use wardmq_audit::{Filter, Record, Suggestions, Verification, names};

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Query, Routes};

const DEFAULT_RECORDS: usize = 100;
/// Asking for more records at once is an error.
const MAX_RECORDS: usize = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(search_audit))
        .routes(routes!(verify_audit))
        .routes(routes!(suggest_rights))
        .routes(routes!(list_refusals))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Search {
    /// `login`, `login-refused`, `refused`, `would-refuse`, `change`, `route-suspended`, `route-resumed` or `log`.
    event: Option<String>,
    actor: Option<String>,
    namespace: Option<String>,
    target: Option<String>,
    /// Words that must all be in the record, in any letter case. `actor:NAME` must be its actor.
    text: Option<String>,
    /// A time in RFC 3339, a date, or an age such as `2h`.
    since: Option<String>,
    /// As `since`.
    until: Option<String>,
    /// Only records with a higher `seq`.
    after: Option<u64>,
    /// Only records with a lower `seq`.
    before: Option<u64>,
    /// How many of the newest matches to give, at most 10000. The default is 100.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Observed {
    actor: Option<String>,
    namespace: Option<String>,
    /// A time in RFC 3339, a date, or an age such as `2h`.
    since: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Lately {
    namespace: Option<String>,
    /// A time in RFC 3339, a date, or an age. The default is `1h`.
    since: Option<String>,
}

impl Search {
    fn filter(self) -> Result<Filter> {
        if let Some(event) = self.event.as_deref().filter(|event| !names::ALL.contains(event)) {
            let events = names::ALL.join(", ");
            return Err(Error::invalid(format_args!("unknown event {event:?}; the events are {events}")));
        }
        let mut filter = Filter::default();
        (filter.event, filter.actor, filter.text) = (self.event, self.actor, self.text);
        (filter.namespace, filter.target) = (self.namespace, self.target);
        (filter.after, filter.before) = (self.after, self.before);
        filter.since = self.since.as_deref().map(parse_time).transpose()?;
        filter.until = self.until.as_deref().map(parse_time).transpose()?;
        Ok(filter)
    }
}

fn parse_time(text: &str) -> Result<SystemTime> {
    let by_age = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    by_age
        .or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok())
        .ok_or_else(|| {
            Error::invalid(format_args!("{text:?} is not a time"))
                .hint("write an age such as 2h, or a time in UTC such as 2030-01-31 or 2030-01-31T08:00:00Z")
        })
}

/// Find the newest audit records that match, oldest first
#[utoipa::path(get, path = "/api/ward/audit", params(Search), responses((status = OK, body = Vec<Object>)))]
async fn search_audit(Call { admin, who }: Call, Query(search): Query<Search>) -> Result<Json<Vec<Record>>> {
    let limit = search.limit.unwrap_or(DEFAULT_RECORDS);
    if limit > MAX_RECORDS {
        return Err(Error::invalid(format_args!("at most {MAX_RECORDS} records can be read at once"))
            .hint("page back with `before` and the lowest seq so far"));
    }
    Ok(Json(admin.search_audit(&who, search.filter()?, limit).await?))
}

/// Check the audit log's hash chain; `problems` is empty if it is whole
#[utoipa::path(get, path = "/api/ward/audit/verify", responses((status = OK, body = Object)))]
async fn verify_audit(Call { admin, who }: Call) -> Result<Json<Verification>> {
    Ok(Json(admin.verify_audit(&who).await?))
}

/// Get the commands that would allow what audit mode let through
#[utoipa::path(get, path = "/api/ward/audit/suggest", params(Observed), responses((status = OK, body = Object)))]
async fn suggest_rights(Call { admin, who }: Call, Query(seen): Query<Observed>) -> Result<Json<Suggestions>> {
    let Observed { actor, namespace, since } = seen;
    Ok(Json(admin.suggest_rights(&who, Search { actor, namespace, since, ..Search::default() }.filter()?).await?))
}

/// List the caller's refusals, and those that the caller could lift, each with the command for it
#[utoipa::path(get, path = "/api/ward/refusals", params(Lately), responses((status = OK, body = Refusals)))]
async fn list_refusals(Call { admin, who }: Call, Query(lately): Query<Lately>) -> Result<Json<Refusals>> {
    let since = parse_time(lately.since.as_deref().unwrap_or("1h"))?;
    Ok(Json(admin.refusals(&who, since, lately.namespace).await?))
}
