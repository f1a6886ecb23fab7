"""Which frame runs each node of the steps language, and what it stores."""

from callboard.actors.behaviours.interpreter import stored
from callboard.actors.behaviours.interpreter.frame import Kinds
from callboard.actors.behaviours.interpreter.steps.agent import AgentFrame, ToolChildFrame
from callboard.actors.behaviours.interpreter.steps.frames import ActFrame, ForEachFrame
from callboard.actors.behaviours.interpreter.steps.questions import QuestionFrame, WorkflowFrame
from callboard.spec.steps import nodes

KINDS: Kinds = {
    nodes.Act: (ActFrame, stored.StepState),
    nodes.Agent: (AgentFrame, stored.AgentState),
    nodes.ForEach: (ForEachFrame, stored.StepState),
    nodes.Question: (QuestionFrame, stored.QuestionState),
    nodes.ToolChild: (ToolChildFrame, stored.CallState),
    nodes.Workflow: (WorkflowFrame, stored.SequenceState),
}
