// What the page's parts share. Names in the data are untrusted, so they only ever become text nodes
// and the values of attributes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(child);
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function count(value) {
  return value.toLocaleString("en");
}

function countOf(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

function percent(part, whole) {
  return `${((100 * part) / Math.max(whole, 1)).toFixed(1)}%`;
}

function time(ns) {
  const units = [["s", 1e9], ["ms", 1e6], ["us", 1e3]];
  const [unit, size] = units.find(([, size]) => ns >= size) ?? ["ns", 1];
  return `${Number((ns / size).toPrecision(3))} ${unit}`;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}

// The first item with the lowest cost.
function cheapest(items, cost) {
  let best;
  let bestCost = Infinity;
  for (const item of items) {
    const itsCost = cost(item);
    if (itsCost < bestCost) [best, bestCost] = [item, itsCost];
  }
  return best;
}

// Calls `draw` with the element's width, now and whenever that changes. Drawings are made at their
// true size, and never scaled, so that their text stays readable.
function followWidth(element, draw) {
  let drawnWidth = 0;
  function check() {
    const width = element.clientWidth;
    if (width === 0 || width === drawnWidth) return;
    drawnWidth = width;
    draw(width);
  }
  check();
  addEventListener("resize", check);
  matchMedia("print").addEventListener("change", check);
  // A scroll bar may have taken some of the width since.
  addEventListener("load", check);
}

// Runs the action that is named after the key. The browser keeps its own shortcuts.
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const isShortcut = event.ctrlKey || event.altKey || event.metaKey;
    if (isShortcut || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

document.documentElement.classList.add("scripted");
