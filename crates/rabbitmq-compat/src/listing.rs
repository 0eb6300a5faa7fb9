//! Filtering, sorting, paging and choosing columns, for every route that answers with a list.

use std::cmp::Ordering;
use std::fmt::Display;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::IntoParams;
use wardmq_access::Regex;
use wardmq_admin::Foremost;
use wardmq_http_api::{Json, Query};

use crate::body::flag_or_null;
use crate::failure::{Failure, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
/// A larger page is refused with 400, as RabbitMQ does.
const MAX_PAGE_SIZE: usize = 500;
/// A longer `name`, `sort` or `columns` is refused with 400.
const MAX_PARAMETER_BYTES: usize = 2048;

/// The parameters of a list.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listing {
    /// Counts from 1. With it the answer is an object that holds the list as `items`, with `page`, `page_count`,
    /// `page_size`, `item_count`, `filtered_count` and `total_count`.
    page: Option<usize>,
    /// From 1 to 500. The default is 100.
    page_size: Option<usize>,
    /// Only names that contain this, in any letter case.
    name: String,
    /// Take `name` as a regular expression.
    #[serde(deserialize_with = "flag_or_null")]
    use_regex: bool,
    /// The field to sort by, with dots for nested ones.
    sort: String,
    #[serde(deserialize_with = "flag_or_null")]
    sort_reverse: bool,
    /// The fields to keep, separated by commas, with dots for nested ones.
    columns: String,
}

#[derive(Serialize)]
struct Page<V> {
    items: Vec<V>,
    item_count: usize,
    page: usize,
    page_count: usize,
    page_size: usize,
    filtered_count: usize,
    total_count: usize,
}

impl<S: Send + Sync> FromRequestParts<S> for Listing {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(listing) = Query::<Self>::from_request_parts(parts, state).await?;
        if listing.page == Some(0) || !(1..=MAX_PAGE_SIZE).contains(&listing.page_size()) {
            return Err(Failure::invalid(format_args!(
                "page counts from 1, and page_size is from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        if [&listing.name, &listing.sort, &listing.columns].iter().any(|text| text.len() > MAX_PARAMETER_BYTES) {
            return Err(Failure::invalid(format_args!(
                "name, sort and columns take at most {MAX_PARAMETER_BYTES} bytes"
            )));
        }
        Ok(listing)
    }
}

impl Listing {
    /// Answers with `items`, all of which the caller may see.
    ///
    /// `key` gives an item's namespace and name. `view` runs only for the items on the page, unless another field
    /// decides the order, and may give `None` for one that has gone meanwhile.
    pub(crate) fn respond<T, V: Serialize>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> (&str, &str),
        view: impl Fn(&T) -> Option<V>,
    ) -> Result<Response> {
        self.respond_ranked(items, key, view, |_, _| None, |_, _| Ordering::Equal)
    }

    /// As [`respond`](Self::respond), where `rank` reads some fields faster than a detour through the view's JSON does,
    /// and `tie` orders items that have the same key.
    pub(crate) fn respond_ranked<T, V: Serialize>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> (&str, &str),
        view: impl Fn(&T) -> Option<V>,
        rank: impl Fn(&T, &str) -> Option<Rank>,
        tie: impl Fn(&T, &T) -> Ordering,
    ) -> Result<Response> {
        let (filter, is_by_name) = (self.name_filter()?, self.sort == "name");
        let rank_of = |item: &T| match self.sort.as_str() {
            "" | "vhost" | "name" => Rank::Missing,
            field => rank(item, field).unwrap_or_else(|| Rank::of(&json!(view(item)), field)),
        };
        let order = |a: &Ranked<T>, b: &Ranked<T>| {
            let by_key = || match (key(&a.item), key(&b.item)) {
                ((vhost, name), (other_vhost, other_name)) if is_by_name => {
                    (name, vhost).cmp(&(other_name, other_vhost))
                }
                (ours, theirs) => ours.cmp(&theirs),
            };
            let by_rank = a.rank.partial_cmp(&b.rank).unwrap_or(Ordering::Equal);
            let order = by_rank.then_with(by_key).then_with(|| tie(&a.item, &b.item)).then(a.index.cmp(&b.index));
            if self.sort_reverse { order.reverse() } else { order }
        };
        let wanted = self.page.map_or(usize::MAX, |page| page.saturating_mul(self.page_size()));
        let (mut foremost, mut total_count) = (Foremost::new(wanted, order), 0);
        for (index, item) in items.into_iter().enumerate() {
            total_count += 1;
            if filter(key(&item).1)? {
                foremost.offer(Ranked { rank: rank_of(&item), index, item });
            }
        }
        let (filtered_count, skipped) = (foremost.offered(), self.page.map_or(0, |_| wanted - self.page_size()));
        let views = foremost.into_sorted_from(skipped).into_iter().filter_map(|ranked| view(&ranked.item));
        if self.columns.is_empty() {
            return self.paged(views.collect(), filtered_count, total_count);
        }
        self.paged(views.map(|view| self.pick_columns(&json!(view))).collect(), filtered_count, total_count)
    }

    /// Answers with one object, of which `columns` can still choose.
    pub(crate) fn respond_one(&self, view: impl Serialize) -> Response {
        if self.columns.is_empty() {
            return Json(view).into_response();
        }
        Json(self.pick_columns(&json!(view))).into_response()
    }

    /// Whether the answer will hold this field, for those that are costly to find.
    pub(crate) fn shows(&self, field: &str) -> bool {
        self.columns.is_empty() || self.columns.split(',').any(|column| column.trim() == field)
    }

    fn page_size(&self) -> usize {
        self.page_size.unwrap_or(DEFAULT_PAGE_SIZE)
    }

    fn name_filter(&self) -> Result<impl Fn(&str) -> Result<bool>> {
        let unusable = |cause: &dyn Display| {
            Failure::invalid(format_args!("name cannot be used as a regular expression: {cause}"))
        };
        let regex = (self.use_regex && !self.name.is_empty()).then(|| Regex::new(&format!("(?i){}", self.name)));
        let (regex, part) = (regex.transpose().map_err(|error| unusable(&error))?, self.name.to_lowercase());
        Ok(move |name: &str| match &regex {
            Some(regex) => regex.matches(name).ok_or_else(|| unusable(&"it takes too long to match")),
            None => Ok(part.is_empty() || name.to_lowercase().contains(&part)),
        })
    }

    fn paged<V: Serialize>(&self, items: Vec<V>, filtered_count: usize, total_count: usize) -> Result<Response> {
        let Some(page) = self.page else { return Ok(Json(items).into_response()) };
        let (page_size, item_count) = (self.page_size(), items.len());
        let page_count = filtered_count.div_ceil(page_size);
        if page > page_count.max(1) {
            return Err(Failure::invalid("page_out_of_range"));
        }
        Ok(Json(Page { items, item_count, page, page_count, page_size, filtered_count, total_count }).into_response())
    }

    fn pick_columns(&self, whole: &Value) -> Value {
        let mut picked = Value::Object(Map::new());
        for column in self.columns.split(',').map(str::trim) {
            if let Some(value) = field_of(whole, column) {
                // Every step was an object in `whole`, so here it is one too, or is still missing.
                *column.split('.').fold(&mut picked, |parent, name| &mut parent[name]) = value.clone();
            }
        }
        picked
    }
}

fn field_of<'a>(whole: &'a Value, dotted: &str) -> Option<&'a Value> {
    dotted.split('.').try_fold(whole, |parent, name| parent.get(name))
}

struct Ranked<T> {
    rank: Rank,
    /// Its place among the items as they came, which settles the last ties.
    index: usize,
    item: T,
}

/// Where a field's value sorts. No number in JSON is NaN, so any two compare.
#[derive(PartialEq, PartialOrd)]
pub(crate) enum Rank {
    Missing,
    Number(f64),
    Text(String),
}

impl Rank {
    pub(crate) fn of(whole: &Value, field: &str) -> Self {
        match field_of(whole, field) {
            None | Some(Value::Null) => Self::Missing,
            Some(Value::String(text)) => Self::Text(text.clone()),
            Some(other) => other.as_f64().map_or_else(|| Self::Text(other.to_string()), Self::Number),
        }
    }
}

impl From<u64> for Rank {
    fn from(number: u64) -> Self {
        Self::Number(number as f64)
    }
}

impl From<bool> for Rank {
    fn from(flag: bool) -> Self {
        u64::from(flag).into()
    }
}

impl From<Option<String>> for Rank {
    fn from(text: Option<String>) -> Self {
        text.map_or(Self::Missing, Self::Text)
    }
}
