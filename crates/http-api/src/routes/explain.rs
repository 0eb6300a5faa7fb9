//! `/api/ward/can`, `who-can` and `whoami`

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use wardmq_admin::{Admin, Answer, HolderView, Question, ResourceKind, Whoami, default_namespace};

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Path, Query, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(can)).routes(routes!(who_can)).routes(routes!(whoami))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Asked {
    action: String,
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    #[param(inline)]
    kind: ResourceKind,
    name: String,
    /// One routing key to ask about.
    key: Option<String>,
    /// For `can`: the proxy through which the user comes.
    via: Option<String>,
}

impl Asked {
    fn question(self, admin: &Admin) -> Result<Question> {
        Ok(Question::new(&self.action, admin.find(self.kind, &self.namespace, &self.name), self.key)?)
    }
}

/// Say whether a user or a group holds a right, and which rule decides
#[utoipa::path(get, path = "/api/ward/can/{subject}", params(Asked), responses((status = OK, body = Answer)))]
async fn can(call: Call, Path(subject): Path<String>, Query(asked): Query<Asked>) -> Result<Json<Answer>> {
    let via = asked.via.as_deref().map(str::parse::<wardmq_access::SubjectName>).transpose()?;
    Ok(Json(call.admin.can(&call.who, &subject.parse()?, via.as_ref(), &asked.question(&call.admin)?)?))
}

/// List the users and groups that hold a right
#[utoipa::path(get, path = "/api/ward/who-can", params(Asked), responses((status = OK, body = Vec<HolderView>)))]
async fn who_can(Call { admin, who }: Call, Query(asked): Query<Asked>) -> Result<Json<Vec<HolderView>>> {
    if asked.via.is_some() {
        return Err(Error::invalid("`via` is for `can`, which asks about one user"));
    }
    Ok(Json(admin.who_can(&who, &asked.question(&admin)?)?))
}

/// Show the caller and their rights
#[utoipa::path(get, path = "/api/ward/whoami", responses((status = OK, body = Whoami)))]
async fn whoami(Call { admin, who }: Call) -> Json<Whoami> {
    Json(admin.whoami(&who))
}
