mod bulk;
mod busy;
mod damage;
mod handles;
mod limits;
mod parts;
mod speculation;
mod types;
